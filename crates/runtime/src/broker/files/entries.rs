//! Calls that create, remove and rename. Each acts on one name in a pinned directory, and follows
//! no link there.

use super::open::PLAIN_MODE;
use super::{Access, Files, HERE, Name, host, link_to, number, read_path};
use crate::broker::{Refusal, Request, Served, deny, fail};
use crate::sys::{self, address, lock};
use std::ffi::{CString, OsStr};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

pub struct Entry {
    pub directory: File,
    pub name: CString,
    /// A link here would lead the same grant somewhere else on the next run.
    is_grant: bool,
}

impl Entry {
    fn arguments(&self) -> [u64; 2] {
        [number(&self.directory), address(self.name.as_ptr())]
    }

    /// Checks that `file` may get this name.
    fn admit(&self, file: &File) -> Served<()> {
        if self.is_grant && file.metadata()?.is_symlink() { deny(libc::EPERM) } else { Ok(()) }
    }

    fn admit_from(&self, source: &Self) -> Served<()> {
        if !self.is_grant {
            return Ok(());
        }
        self.admit(&host::pin_entry(&source.directory, OsStr::from_bytes(source.name.as_bytes()))?)
    }
}

impl Files {
    pub(super) fn serve_entries(&self, request: &Request) -> Option<Served> {
        let [a, b, c, d, e, _] = request.arguments;
        let new = |directory, at| self.find_entry(request, directory, at, true);
        let old = |directory, at| self.find_entry(request, directory, at, false);
        let call = |entry: Served<Entry>, number, last| {
            let entry = entry?;
            let [directory, name] = entry.arguments();
            // SAFETY: the kernel only reads the name.
            Ok(unsafe { sys::call(number, &[directory, name, last]) }?)
        };
        let node = |entry, mode: u64| match mode as u32 & libc::S_IFMT {
            0 | libc::S_IFREG | libc::S_IFIFO => {
                call(entry, libc::SYS_mknodat, mode & (u64::from(libc::S_IFMT) | PLAIN_MODE))
            }
            _ => deny(libc::EPERM),
        };
        // A second name in a granted directory would make the file changeable.
        let source = |directory, at, flags: u64| {
            let name = Name::new(directory, at, flags & libc::AT_EMPTY_PATH as u64);
            let follow = flags as i32 & libc::AT_SYMLINK_FOLLOW != 0;
            self.pin(request, if follow { name } else { name.unfollowed() }, Access::Change)
        };
        let _placing = places_links(request).then(|| lock(&self.placing));
        Some(match request.number {
            libc::SYS_mkdir => call(new(HERE, a), libc::SYS_mkdirat, b),
            libc::SYS_mkdirat => call(new(a, b), libc::SYS_mkdirat, c),
            libc::SYS_mknod => node(new(HERE, a), b),
            libc::SYS_mknodat => node(new(a, b), c),
            libc::SYS_unlink => call(old(HERE, a), libc::SYS_unlinkat, 0),
            libc::SYS_rmdir => call(old(HERE, a), libc::SYS_unlinkat, libc::AT_REMOVEDIR as u64),
            libc::SYS_unlinkat => call(old(a, b), libc::SYS_unlinkat, c),
            libc::SYS_rename => rename(old(HERE, a), old(HERE, b), 0),
            libc::SYS_renameat => rename(old(a, b), old(c, d), 0),
            libc::SYS_renameat2 => rename(old(a, b), old(c, d), e),
            libc::SYS_symlink => symlink(request, a, new(HERE, b)),
            libc::SYS_symlinkat => symlink(request, a, new(b, c)),
            libc::SYS_link => source(HERE, a, 0).and_then(|it| link(&it.file, new(HERE, b)?)),
            libc::SYS_linkat => source(a, b, e).and_then(|it| link(&it.file, new(c, d)?)),
            _ => return None,
        })
    }

    /// `path` is a real path.
    pub(super) fn entry(&self, path: &Path) -> Served<Entry> {
        let directory = self.grants.pin_parent(path)?;
        let name = host::text(path.file_name().unwrap_or_default())?;
        Ok(Entry { directory, name, is_grant: !self.grants.is_below_change(path) })
    }

    fn find_entry(
        &self,
        request: &Request,
        directory: u64,
        at: u64,
        is_new: bool,
    ) -> Served<Entry> {
        let path = self.absolute(directory, &read_path(request, at)?)?;
        let whole = path.as_os_str().as_bytes();
        let bare =
            &whole[..whole.iter().rposition(|byte| *byte != b'/').map_or(0, |last| last + 1)];
        if bare.is_empty() || bare.ends_with(b"/.") || bare.ends_with(b"/..") {
            self.grants.pin(&self.grants.resolve(&path, true)?, Access::Look)?;
            return fail(if is_new { libc::EEXIST } else { libc::EINVAL });
        }
        let lookup = self.grants.resolve(OsStr::from_bytes(bare).as_ref(), false)?;
        let mut entry = self.entry(&lookup.path).or_else(|refusal| {
            // `mkdir -p` tries each directory on the way, and `rm -f` names that are not there.
            match self.grants.pin(&lookup, Access::Look) {
                Ok(_) if is_new => fail(libc::EEXIST),
                Err(Refusal::Failed(sys::Errno(libc::ENOENT)))
                    if !is_new && !is_rename(request) =>
                {
                    fail(libc::ENOENT)
                }
                _ => Err(refusal),
            }
        })?;
        if bare.len() < whole.len() {
            entry.name = host::text(OsStr::from_bytes(&[entry.name.as_bytes(), b"/"].concat()))?;
        }
        Ok(entry)
    }
}

fn is_rename(request: &Request) -> bool {
    [libc::SYS_rename, libc::SYS_renameat, libc::SYS_renameat2].contains(&request.number)
}

fn places_links(request: &Request) -> bool {
    let makers = [libc::SYS_symlink, libc::SYS_symlinkat, libc::SYS_link, libc::SYS_linkat];
    is_rename(request) || makers.contains(&request.number)
}

fn rename(from: Served<Entry>, to: Served<Entry>, flags: u64) -> Served {
    let (from, to) = (from?, to?);
    if flags as u32 & !(libc::RENAME_NOREPLACE | libc::RENAME_EXCHANGE) != 0 {
        return fail(libc::EINVAL);
    }
    to.admit_from(&from)?;
    if flags as u32 & libc::RENAME_EXCHANGE != 0 {
        from.admit_from(&to)?;
    }
    let ([a, b], [c, d]) = (from.arguments(), to.arguments());
    // SAFETY: the kernel only reads the names.
    Ok(unsafe { sys::call(libc::SYS_renameat2, &[a, b, c, d, flags]) }?)
}

/// The target may be anything, since following it is judged like any other path.
fn symlink(request: &Request, target: u64, entry: Served<Entry>) -> Served {
    let (target, entry) = (host::text(read_path(request, target)?)?, entry?);
    if entry.is_grant {
        return deny(libc::EPERM);
    }
    let [directory, name] = entry.arguments();
    // SAFETY: the kernel only reads the target and the name.
    Ok(unsafe { sys::call(libc::SYS_symlinkat, &[address(target.as_ptr()), directory, name]) }?)
}

fn link(file: &File, entry: Entry) -> Served {
    entry.admit(file)?;
    let (source, [directory, name]) = (link_to(file), entry.arguments());
    let arguments =
        [HERE, address(source.as_ptr()), directory, name, libc::AT_SYMLINK_FOLLOW as u64];
    // SAFETY: the kernel only reads the two paths.
    Ok(unsafe { sys::call(libc::SYS_linkat, &arguments) }?)
}
