//! What a whole program can reach: its grants, and what every program needs.

use super::Program;
use crate::broker::files::{Access, Files, Grants, adopt, number, path_of};
use crate::error::Error;
use crate::sys;
use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::IntoRawFd;
use std::path::{Path, PathBuf};

/// A program may load any shared library below these.
const SYSTEM_LIBRARIES: [&str; 5] = ["/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/local/lib"];

/// What glibc reads for any program: the list of libraries, the number of cores, locales, character
/// sets, messages and time zones. libselinux reads the list of file systems when it loads.
const LIBC_DATA: [&str; 11] = [
    "/etc/ld.so.cache",
    "/etc/locale.alias",
    "/etc/localtime",
    "/proc/filesystems",
    "/sys/devices/system/cpu/online",
    "/sys/devices/system/cpu/possible",
    "/usr/lib/locale",
    "/usr/lib/x86_64-linux-gnu/gconv",
    "/usr/lib64/gconv",
    "/usr/share/locale",
    "/usr/share/zoneinfo",
];

/// They hold nothing and change nothing. Root's writes to the last two would be the kernel's input.
const DEVICES: [(&str, Access); 5] = [
    ("/dev/null", Access::Write),
    ("/dev/zero", Access::Write),
    ("/dev/full", Access::Write),
    ("/dev/random", Access::Read),
    ("/dev/urandom", Access::Read),
];

/// The descriptors that the program starts with.
pub struct Inherited(Vec<(u32, File)>);

impl Inherited {
    /// Takes the standard streams, and each descriptor that a grant such as `/dev/fd/3` names.
    /// Those grants are removed.
    pub fn take(read: &mut Vec<PathBuf>, write: &mut Vec<PathBuf>) -> Result<Self, Error> {
        let mut numbers = vec![0, 1, 2];
        for (grants, may_write) in [(read, false), (write, true)] {
            for path in std::mem::take(grants) {
                let Some(number) = Grants::descriptor_named(&path) else {
                    grants.push(path);
                    continue;
                };
                // Those that are not inherited are the host's, and close on exec.
                let is_inherited = control(number, libc::F_GETFD, 0) == Ok(0);
                let cause = match control(number, libc::F_GETFL, 0) {
                    _ if numbers.contains(&number) => continue,
                    _ if !is_inherited => {
                        "that descriptor is not open. Redirect it, or drop the grant"
                    }
                    Ok(flags) if !may_write && flags as i32 & libc::O_ACCMODE != libc::O_RDONLY => {
                        "that descriptor is open for writing, so grant it with --write"
                    }
                    _ => {
                        numbers.push(number);
                        continue;
                    }
                };
                return Err(Error::Grant { path, cause });
            }
        }
        let failed = |cause| Error::file("the standard streams", cause);
        numbers.retain(|number| control(*number, libc::F_GETFL, 0).is_ok());
        let mut taken = Vec::new();
        for number in numbers {
            let copy = control(number, libc::F_DUPFD_CLOEXEC, 3).map_err(|it| failed(it.into()))?;
            // SAFETY: the copy is new.
            taken.push((number, unsafe { adopt(copy) }));
        }
        // A reader sees the end when the program closes a pipe. Bulkhead keeps only stderr.
        for (number, _) in taken.iter().filter(|(number, _)| *number != 2) {
            // SAFETY: nothing else in this process owns an inherited descriptor.
            drop(unsafe { adopt((*number).into()) });
        }
        // No later file may be taken for a standard stream.
        loop {
            let filler = File::open("/").map_err(failed)?;
            if number(&filler) > 2 {
                return Ok(Self(taken));
            }
            let _ = filler.into_raw_fd();
        }
    }
}

/// What a grant of `path` covers.
pub fn real_path(path: &Path) -> PathBuf {
    Grants::default().reveal(path)
}

fn control(descriptor: u32, command: i32, argument: u64) -> sys::Result {
    // SAFETY: callers give commands that take no pointer.
    unsafe { sys::call(libc::SYS_fcntl, &[descriptor.into(), command as u64, argument]) }
}

pub fn files(program: &mut Program) -> Result<Files, Error> {
    let mut grants = Grants::default();
    grants.program = Some(grants.allow(&program.path, Access::Read));
    let readable = program.read.iter().chain(&program.interpreter).map(PathBuf::as_path);
    for path in readable.chain(LIBC_DATA.map(Path::new)) {
        grants.allow(path, Access::Read);
    }
    for path in &program.write {
        grants.allow(path, Access::Change);
    }
    for (device, access) in DEVICES {
        grants.allow(device.as_ref(), access);
    }
    for directory in SYSTEM_LIBRARIES {
        grants.allow_libraries(directory.as_ref(), true);
    }
    for directory in &program.library_directories {
        grants.allow_libraries(directory, false);
    }
    for path in &program.private {
        grants.protect(path, Access::Look).map_err(|cause| Error::file(path, cause))?;
    }
    protect_own_code(&mut grants).map_err(|_| Error::Machine("a mounted /proc"))?;

    // Shells check `$PWD`, and `ttyname` its answer.
    let named = program.env.iter().filter(|(name, _)| name == "PWD").map(|(_, path)| path.into());
    let inherited = std::mem::take(&mut program.inherited.0);
    let terminals = inherited.iter().filter(|(_, file)| file.is_terminal());
    let terminals = terminals.filter_map(|(_, file)| path_of(file).ok());
    for path in named
        .chain(terminals)
        .chain(["/dev/stdin", "/dev/stdout", "/dev/stderr", "/dev/fd"].map(PathBuf::from))
    {
        grants.reveal(&path);
    }
    let files = Files::new(grants);
    for (number, file) in inherited {
        files.lend(number, file);
    }
    Ok(files)
}

/// Even a private mapping changes when its file is written, and root can write glibc.
fn protect_own_code(grants: &mut Grants) -> io::Result<()> {
    use std::os::unix::ffi::OsStrExt;
    let maps = std::fs::read("/proc/self/maps")?;
    let paths = maps
        .split(|byte| *byte == b'\n')
        .filter_map(|line| line.iter().position(|byte| *byte == b'/').map(|start| &line[start..]));
    let mut paths: Vec<_> = paths.collect();
    paths.dedup();
    for path in paths {
        // A file that has been deleted has no name to be reached by.
        let _ = grants.protect(std::ffi::OsStr::from_bytes(path).as_ref(), Access::Read);
    }
    Ok(())
}
