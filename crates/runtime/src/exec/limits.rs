//! Resource limits, which the program shares with the host.

use super::Process;
use crate::broker::{Request, Served, deny, fail};
use crate::sys::{self, address, lock};
use std::sync::Mutex;

/// The limits on file size that the program has set. The kernel has only the soft one, so that the
/// host can lift it.
static FILE_SIZE: Mutex<Option<[u64; 2]>> = Mutex::new(None);

/// The soft limit, then the hard one.
pub fn get(resource: u32) -> [u64; 2] {
    let mut limits = [0; 2];
    // SAFETY: the kernel writes two words.
    let _ = unsafe { sys::call(libc::SYS_getrlimit, &[resource.into(), address(&raw mut limits)]) };
    limits
}

fn set(resource: u32, limits: [u64; 2]) -> sys::Result {
    // SAFETY: the kernel only reads two words.
    unsafe { sys::call(libc::SYS_setrlimit, &[resource.into(), address(&limits)]) }
}

/// Runs `work`, which writes the host's own files, free of the program's limit on file size. That
/// could otherwise silence the log.
pub fn lifted<T>(work: impl FnOnce() -> T) -> T {
    let file_size = lock(&FILE_SIZE);
    let Some([soft, _]) = *file_size else { return work() };
    let [_, hard] = get(libc::RLIMIT_FSIZE);
    // Neither passes the hard limit, so neither fails.
    let _ = set(libc::RLIMIT_FSIZE, [hard, hard]);
    let result = work();
    let _ = set(libc::RLIMIT_FSIZE, [soft, hard]);
    result
}

impl Process {
    /// `prlimit` on the process itself.
    pub(super) fn limits(&self, request: &Request, resource: u32, new: u64, old: u64) -> Served {
        if resource > libc::RLIMIT_RTTIME {
            return fail(libc::EINVAL);
        }
        let mut file_size = (resource == libc::RLIMIT_FSIZE).then(|| lock(&FILE_SIZE));
        let (window, real) = (&request.sandbox.window, get(resource));
        let [mut soft, hard] = file_size.as_deref().copied().flatten().unwrap_or(real);
        if new != 0 {
            let wanted: [u64; 2] = window.read(new)?;
            if wanted[0] > wanted[1] {
                return fail(libc::EINVAL);
            }
            let most = match resource {
                libc::RLIMIT_NOFILE | libc::RLIMIT_CPU | libc::RLIMIT_FSIZE => hard,
                // A core file would be written outside the grants.
                libc::RLIMIT_CORE => soft,
                // The rest would bind the host, and not the window.
                _ if wanted == [soft, hard] => soft,
                _ => return deny(libc::EPERM),
            };
            if wanted[0] > most || wanted[1] > hard {
                return deny(libc::EPERM);
            }
            match file_size.as_deref_mut() {
                Some(kept) => *kept = set(resource, [wanted[0], real[1]]).map(|_| Some(wanted))?,
                None => _ = set(resource, wanted)?,
            }
        }
        // glibc gives each thread a stack of this size, unless there is no limit.
        if resource == libc::RLIMIT_STACK && soft != libc::RLIM_INFINITY {
            soft = soft.min(self.stack_size);
        }
        if old != 0 {
            window.write(old, [soft, hard])?;
        }
        Ok(0)
    }
}
