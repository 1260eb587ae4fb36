//! The session that this process runs under. It is read once, and starts the other modules.

use crate::strings::Strings;
use crate::{exit, follow, log, process, stderr, usage};
use bulkhead_abi::session::{LIBRARIES_VARIABLE, SESSION_VARIABLE, Session, Variable};
use std::ffi::{CStr, CString, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::sync::OnceLock;
use std::{fs, mem};

/// The auditor drops this from the front of a name. With it, the name can lead to no file.
const PROBE_PREFIX: &str = "/dev/null/bulkhead-auditor:";

pub(crate) struct Active {
    pub(crate) session: Session,
    pub(crate) path: CString,
    pub(crate) variables: Vec<Variable>,
}

static ACTIVE: OnceLock<Option<Active>> = OnceLock::new();

/// `None` outside `bulkhead run`. After this library's constructor, it takes no lock.
pub(crate) fn current() -> Option<&'static Session> {
    active().map(|active| &active.session)
}

pub(crate) fn active() -> Option<&'static Active> {
    start(Strings::NONE)
}

pub(crate) fn start(arguments: Strings) -> Option<&'static Active> {
    let join = || match read() {
        Ok(active) => active.inspect(|active| {
            stderr::start();
            process::start();
            log::start(&active.session);
            // That shell may have lost its ticket, and would take itself for the first process.
            if !follow::is_restoring_shell(arguments) {
                usage::start(active);
            }
            exit::start();
        }),
        Err(_) if follow::is_restoring_shell(arguments) => None,
        Err(cause) => stderr::stop(format_args!("{cause}")),
    };
    ACTIVE.get_or_init(|| process::keeping_errno(join)).as_ref()
}

fn read() -> Result<Option<Active>, String> {
    let environment = Strings::environ();
    let Some(path) = environment.value(SESSION_VARIABLE) else {
        return match auditor_answers() {
            false => Ok(None),
            true => Err(format!(
                "{SESSION_VARIABLE} was removed before Bulkhead could read it, so the program \
                 stops. Have it keep its environment until `main`"
            )),
        };
    };
    let name = OsStr::from_bytes(path);
    let unreadable = |cause: &dyn std::error::Error| {
        format!(
            "cannot read the session {name:?}: {cause}. The program stops rather than run \
             unprotected; start it again with `bulkhead run`"
        )
    };
    let bytes = fs::read(name).map_err(|error| unreadable(&error))?;
    let session: Session = postcard::from_bytes(&bytes).map_err(|error| unreadable(&error))?;
    let variables = session.variables(path);
    if !auditor_answers() {
        return Err(format!(
            "the auditor {:?} is not loaded, so the program stops rather than run unprotected. \
             Check that LD_AUDIT names it and that this user can read it",
            session.auditor
        ));
    }
    let libraries = variables.iter().find(|variable| variable.name == LIBRARIES_VARIABLE);
    if libraries.map(|variable| &variable.value[..]) != environment.value(LIBRARIES_VARIABLE) {
        return Err(format!(
            "{LIBRARIES_VARIABLE} does not match the session, so the program stops rather than \
             run unprotected. Leave the BULKHEAD_ variables as `bulkhead run` set them"
        ));
    }
    let path = CString::new(path).map_err(|error| unreadable(&error))?;
    Ok(Some(Active { session, path, variables }))
}

/// The loader only warns when it cannot load an auditor, so ask for libc by a name that only ours
/// can resolve.
fn auditor_answers() -> bool {
    // SAFETY: zeros are a valid `Dl_info`, and a `dladdr` that succeeds names the file. The version
    // string lies in libc itself, whereas a function's address can be a stub in the program.
    let libc_path = unsafe {
        let mut found: libc::Dl_info = mem::zeroed();
        if libc::dladdr(libc::gnu_get_libc_version().cast(), &mut found) == 0 {
            return false;
        }
        CStr::from_ptr(found.dli_fname)
    };
    let probe = [PROBE_PREFIX.as_bytes(), libc_path.to_bytes_with_nul()].concat();
    // SAFETY: the name ends in NUL, and RTLD_NOLOAD runs no code. The program never sees the error.
    unsafe {
        let handle = libc::dlopen(probe.as_ptr().cast(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        libc::dlerror();
        !handle.is_null()
    }
}

#[cfg(test)]
#[path = "../../cli/embedded/auditor/names.rs"]
mod auditor_names;

#[cfg(test)]
mod tests {
    use super::auditor_names as auditor;
    use bulkhead_abi::session;

    #[test]
    fn the_auditor_uses_the_same_names() {
        assert_eq!(auditor::SESSION_VARIABLE, session::SESSION_VARIABLE);
        assert_eq!(auditor::LIBRARIES_VARIABLE, session::LIBRARIES_VARIABLE);
        assert_eq!(auditor::COMMAND_VARIABLE, session::COMMAND_VARIABLE);
        assert_eq!(auditor::REFUSED, bulkhead_abi::REFUSED);
        assert_eq!(auditor::PROBE_PREFIX, super::PROBE_PREFIX);
        assert_eq!(auditor::RESTORING_PREFIX, crate::follow::RESTORING_PREFIX);
    }
}
