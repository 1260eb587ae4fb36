//! Runs git without the user's settings, and generates a history for it to work on.

use super::{Launcher, Prose};
use anyhow::Result;
use std::io::{BufWriter, Seek, Write};
use std::path::Path;
use std::process::Command;
use std::{env, fs};

const FILES: usize = 300;
const FILES_PER_DIRECTORY: usize = 20;

/// Commits made with it have the same ids every time.
pub fn command(launcher: &Launcher, repository: &Path, arguments: &[&str]) -> Command {
    let mut git = launcher.command("git");
    // Inside a hook these would lead to the user's own repository.
    for (name, _) in env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"GIT_"))
    {
        git.env_remove(name);
    }
    git.env("GIT_CONFIG_GLOBAL", "/dev/null").env("GIT_CONFIG_NOSYSTEM", "1");
    for role in ["AUTHOR", "COMMITTER"] {
        git.env(format!("GIT_{role}_NAME"), "generated");
        git.env(format!("GIT_{role}_EMAIL"), "generated@example.invalid");
        git.env(format!("GIT_{role}_DATE"), "1700000000 +0000");
    }
    git.current_dir(repository).args(arguments);
    git
}

/// Makes a packed repository in which each commit edits a few lines of a few files, and some
/// files change far more often than others.
pub fn generate(repository: &Path, commits: usize) -> Result<()> {
    let mut history = tempfile::tempfile()?;
    write_history(BufWriter::new(&history), commits)?;
    history.rewind()?;

    fs::create_dir_all(repository)?;
    let git = |arguments: &[&str]| command(&Launcher::native(), repository, arguments);
    super::output(&mut git(&["init", "--initial-branch=main"]))?;
    super::output(git(&["fast-import", "--quiet"]).stdin(history))?;
    // fast-import's own deltas are poor, unlike those of a clone.
    super::output(&mut git(&["repack", "-adf", "--threads=1"]))?;
    Ok(())
}

fn write_history(mut out: impl Write, commits: usize) -> Result<()> {
    let mut prose = Prose::new(1);
    let mut files = vec![Vec::new(); FILES];
    for commit in 0..commits {
        let message = format!("{}\n{}{}", prose.line(), prose.line(), prose.line());
        let time = 1_600_000_000 + 3600 * commit;
        writeln!(out, "commit refs/heads/main")?;
        writeln!(out, "committer generated <generated@example.invalid> {time} +0000")?;
        writeln!(out, "data {}\n{message}", message.len())?;
        for _ in 0..=prose.rank(6) {
            let index = prose.rank(FILES);
            edit(&mut files[index], &mut prose);
            let text = files[index].concat();
            writeln!(out, "M 644 inline part{}/file{index}.txt", index / FILES_PER_DIRECTORY)?;
            writeln!(out, "data {}\n{text}", text.len())?;
        }
    }
    Ok(out.flush()?)
}

fn edit(lines: &mut Vec<String>, prose: &mut Prose) {
    if lines.is_empty() {
        lines.extend((0..prose.random.usize(30..400)).map(|_| prose.line()));
        return;
    }
    for _ in 0..=prose.rank(4) {
        let start = prose.random.usize(..lines.len());
        let end = lines.len().min(start + prose.rank(14));
        lines.splice(start..end, (0..=prose.rank(12)).map(|_| prose.line()));
    }
}
