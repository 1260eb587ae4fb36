//! Calls on a file that exists. Each pins the file, and then makes the call on the pin.

use super::guard::has_capabilities;
use super::open::PLAIN_MODE;
use super::resolve::{self, OWN_PROGRAM};
use super::{Access, Files, Found, HERE, Name, Open, host, link_to, number, path_of, read_path};
use crate::broker::Argument::{self, At, Fixed};
use crate::broker::{Request, Served, deny, fail};
use crate::sys::{self, address, lock};
use libc::AT_EMPTY_PATH;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

const STAT: u64 = size_of::<libc::stat>() as u64;
const STATX: u64 = 256;
const STATFS: u64 = size_of::<libc::statfs>() as u64;
const EMPTY: u64 = AT_EMPTY_PATH as u64;

/// The others hold capabilities and security labels.
const SETTABLE_ATTRIBUTES: [&[u8]; 2] = [b"user.", b"system.posix_acl_"];

impl Files {
    pub(super) fn serve_by_path(&self, request: &Request) -> Option<Served> {
        use Access::{Change, Look, Read, Write};
        let [a, b, c, d, e, _] = request.arguments;
        let pin = |name, access| self.pin(request, name, access);
        let (followed, unfollowed) = (Name::followed(a), Name::followed(a).unfollowed());
        let held = |access| -> Served<_> {
            let open = self.get(a)?;
            open.require(access).map(|()| open)
        };
        let call = |open: Served<Arc<Open>>, number, rest: &[Argument]| {
            on_pin(request, &*open?, number, rest)
        };
        let status = |open, at| call(open, libc::SYS_fstat, &[At(at, STAT)]);
        let own = |open, user, group| {
            call(open, libc::SYS_fchownat, &[Fixed(user), Fixed(group), Fixed(0)])
        };
        let touch = |open, times| call(open, libc::SYS_utimensat, &[At(times, 32), Fixed(0)]);
        let attribute = |open: Served<Arc<Open>>, number| attribute(request, &*open?, number);
        Some(match request.number {
            libc::SYS_open => self.open(request, followed, b, c),
            libc::SYS_openat => self.open(request, Name::new(a, b, 0), c, d),
            libc::SYS_creat => self.open(
                request,
                followed,
                (libc::O_CREAT | libc::O_WRONLY | libc::O_TRUNC) as u64,
                b,
            ),

            libc::SYS_stat => status(pin(followed, Look), b),
            libc::SYS_lstat => status(pin(unfollowed, Look), b),
            libc::SYS_fstat => status(held(Look), b),
            libc::SYS_newfstatat => status(pin(Name::new(a, b, d), Look), c),
            libc::SYS_statx => {
                let rest = [Fixed(EMPTY), Fixed(d), At(e, STATX)];
                call(pin(Name::new(a, b, c), Look), libc::SYS_statx, &rest)
            }
            libc::SYS_statfs => call(pin(followed, Look), libc::SYS_fstatfs, &[At(b, STATFS)]),
            libc::SYS_fstatfs => call(held(Look), libc::SYS_fstatfs, &[At(b, STATFS)]),
            libc::SYS_access => self.access(request, followed, b),
            libc::SYS_faccessat => self.access(request, Name::new(a, b, 0), c),
            libc::SYS_faccessat2 => self.access(request, Name::new(a, b, d), c),
            libc::SYS_readlink => self.read_link(request, unfollowed, b, c),
            libc::SYS_readlinkat => {
                self.read_link(request, Name::new(a, b, EMPTY).unfollowed(), c, d)
            }

            libc::SYS_chdir => pin(followed, Look).and_then(|open| self.enter(open)),
            libc::SYS_fchdir => held(Look).and_then(|open| self.enter(open)),
            libc::SYS_getcwd => self.working_directory(request, a, b),

            libc::SYS_truncate => call(pin(followed, Write), libc::SYS_truncate, &[Fixed(b)]),
            libc::SYS_chmod => set_mode(request, pin(followed, Change), b),
            libc::SYS_fchmod => set_mode(request, held(Change), b),
            libc::SYS_fchmodat => set_mode(request, pin(Name::new(a, b, 0), Change), c),
            libc::SYS_fchmodat2 => set_mode(request, pin(Name::new(a, b, d), Change), c),
            libc::SYS_chown => own(pin(followed, Change), b, c),
            libc::SYS_lchown => own(pin(unfollowed, Change), b, c),
            libc::SYS_fchown => own(held(Change), b, c),
            libc::SYS_fchownat => own(pin(Name::new(a, b, e), Change), c, d),
            libc::SYS_utimensat if b == 0 => touch(held(Change), c),
            libc::SYS_utimensat => touch(pin(Name::new(a, b, d), Change), c),

            // Each of the four comes in three forms, with numbers in a row.
            libc::SYS_setxattr..=libc::SYS_fremovexattr => {
                let form = (request.number - libc::SYS_setxattr) % 3;
                let number = request.number - form;
                let reads = [libc::SYS_getxattr, libc::SYS_listxattr].contains(&number);
                let access = if reads { Read } else { Change };
                match form {
                    0 => attribute(pin(followed, access), number),
                    1 => attribute(pin(unfollowed, access), number),
                    _ => attribute(held(access), number),
                }
            }
            _ => return None,
        })
    }

    fn access(&self, request: &Request, name: Name, mode: u64) -> Served {
        let access = match mode as i32 {
            mode if mode & libc::W_OK != 0 => Access::Write,
            mode if mode & libc::R_OK != 0 => Access::Read,
            _ => Access::Look,
        };
        let rest = [Fixed(mode), Fixed((name.flags & libc::AT_EACCESS) as u64)];
        on_pin(request, &*self.pin(request, name, access)?, libc::SYS_faccessat2, &rest)
    }

    fn read_link(&self, request: &Request, name: Name, at: u64, room: u64) -> Served {
        let open = match self.find(request, name)? {
            Found::Open(open) => open,
            Found::Path(lookup) => {
                // `realpath` asks about each name on its way.
                if ["/proc/self", "/proc/self/fd"].iter().any(|it| lookup.path == Path::new(it)) {
                    return fail(libc::EINVAL);
                }
                let target = match resolve::descriptor(&lookup.path) {
                    Some(number) => Some(path_of(&self.get(number.into())?.file)?),
                    None if lookup.path == Path::new(OWN_PROGRAM) => self.grants.program.clone(),
                    None => None,
                };
                if let Some(target) = target {
                    let target = target.as_os_str().as_bytes();
                    let len = target.len().min(room as u32 as usize);
                    request.sandbox.window.write_bytes(at, &target[..len])?;
                    return Ok(len as u64);
                }
                self.grants.pin(&lookup, Access::Look)?
            }
        };
        if !open.file.metadata()?.is_symlink() {
            return fail(libc::EINVAL);
        }
        let room = u64::from(room as u32);
        on_pin(request, &open, libc::SYS_readlinkat, &[At(at, room), Fixed(room)])
    }

    fn enter(&self, directory: Arc<Open>) -> Served {
        if !directory.file.metadata()?.is_dir() {
            return fail(libc::ENOTDIR);
        }
        let (link, mode) = (link_to(&directory.file), libc::X_OK as u64);
        // SAFETY: the kernel only reads the path.
        unsafe { sys::call(libc::SYS_access, &[address(link.as_ptr()), mode]) }?;
        let _old = lock(&self.directory).replace(directory);
        Ok(0)
    }

    fn working_directory(&self, request: &Request, at: u64, room: u64) -> Served {
        let directory = self.directory(HERE)?;
        if directory.file.metadata()?.nlink() == 0 {
            return fail(libc::ENOENT);
        }
        let path = host::text(path_of(&directory.file)?)?;
        let path = path.as_bytes_with_nul();
        if path.len() as u64 > room {
            return fail(libc::ERANGE);
        }
        request.sandbox.window.write_bytes(at, path)?;
        Ok(path.len() as u64)
    }
}

/// Makes a call whose first arguments name a file, and whose others are `rest`.
fn on_pin(request: &Request, open: &Open, call: i64, rest: &[Argument]) -> Served {
    let descriptor = Fixed(number(&open.file));
    let link;
    let file: &[Argument] = match call {
        libc::SYS_fstat | libc::SYS_fstatfs => &[descriptor],
        libc::SYS_statx | libc::SYS_readlinkat => &[descriptor, Fixed(address(c"".as_ptr()))],
        _ => {
            link = link_to(&open.file);
            let path = Fixed(address(link.as_ptr()));
            let takes_directory =
                [libc::SYS_fchownat, libc::SYS_utimensat, libc::SYS_faccessat2].contains(&call);
            &[Fixed(HERE), path][usize::from(!takes_directory)..]
        }
    };
    Ok(request.wait_for(call, &[file, rest].concat())?)
}

fn set_mode(request: &Request, open: Served<Arc<Open>>, mode: u64) -> Served {
    let (open, mode) = (open?, mode & 0o7777);
    let status = open.file.metadata()?;
    if status.is_symlink() {
        return fail(libc::EOPNOTSUPP);
    }
    // Capabilities outlast a change of mode, and writes through a shared mapping.
    let is_privileged =
        mode & !PLAIN_MODE != 0 || mode & 0o111 != 0 && has_capabilities(&open.file);
    if is_privileged && !status.is_dir() {
        return deny(libc::EPERM);
    }
    on_pin(request, &open, libc::SYS_chmod, &[Fixed(mode)])
}

fn attribute(request: &Request, open: &Open, call: i64) -> Served {
    let [_, b, c, d, e, _] = request.arguments;
    if call == libc::SYS_listxattr {
        return on_pin(request, open, call, &[At(b, c), Fixed(c)]);
    }
    let name = host::text(read_path(request, b)?)?;
    let is_settable = SETTABLE_ATTRIBUTES.iter().any(|start| name.as_bytes().starts_with(start));
    if call != libc::SYS_getxattr && !is_settable {
        return deny(libc::EPERM);
    }
    // An ACL sets the mode too, and would keep any privilege as it lets the file run.
    if call == libc::SYS_setxattr && !name.as_bytes().starts_with(b"user.") {
        let status = open.file.metadata()?;
        let sets_id = status.mode() & (libc::S_ISUID | libc::S_ISGID) != 0;
        if (sets_id || has_capabilities(&open.file)) && !status.is_dir() {
            return deny(libc::EPERM);
        }
    }
    let rest = [Fixed(address(name.as_ptr())), At(c, d), Fixed(d), Fixed(e)];
    on_pin(request, open, call, if call == libc::SYS_removexattr { &rest[..1] } else { &rest })
}
