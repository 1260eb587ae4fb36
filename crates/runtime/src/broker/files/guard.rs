//! Files that no grant reaches, because they lead round the window or are the host's own.

use super::{Access, host};
use crate::sys::{self, address};
use rustc_hash::FxHashMap;
use std::fs::{File, Metadata};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

/// File systems whose files are controls of the kernel, or views of memory.
const KERNEL_FILE_SYSTEMS: [u32; 22] = [
    0x0000_9fa0, // proc
    0x6265_6572, // sysfs
    0x6462_6720, // debugfs
    0x7472_6163, // tracefs
    0x0027_e0eb, // cgroup
    0x6367_7270, // cgroup2
    0xcafe_4a11, // bpf
    0x7363_6673, // securityfs
    0xf97c_ff8c, // selinuxfs
    0x4341_5d53, // smackfs
    0x4249_4e4d, // binfmt_misc
    0x6265_6570, // configfs
    0x6165_676c, // pstore
    0xde5e_81e4, // efivarfs
    0x6573_5543, // fusectl
    0x0765_5821, // resctrl
    0x6e73_6673, // nsfs
    0x1980_0202, // mqueue
    0x6e66_7364, // nfsd
    0x6759_6969, // rpc_pipefs
    0x6c6f_6f70, // binder
    0xabba_1974, // xenfs
];

/// The parts of those that only describe the machine. They can be granted for reading.
const DESCRIPTIONS: [&str; 10] = [
    "/proc/cpuinfo",
    "/proc/filesystems",
    "/proc/loadavg",
    "/proc/meminfo",
    "/proc/stat",
    "/proc/uptime",
    "/proc/version",
    "/sys/devices/system/cpu",
    "/sys/devices/system/node",
    "/sys/fs/cgroup",
];

/// `/dev/mem`, `/dev/kmem` and `/dev/port`.
const MEMORY_DEVICES: [u64; 3] = [libc::makedev(1, 1), libc::makedev(1, 2), libc::makedev(1, 4)];

type Identity = (u64, u64);

#[derive(Default)]
pub struct Guard {
    protected: FxHashMap<Identity, Access>,
    /// A device must be granted by its own name. A disk, say, holds every file.
    devices: FxHashMap<Identity, Access>,
}

/// The most that grants can give.
pub struct Most {
    pub now: Option<Access>,
    /// If the file had a grant of its own.
    pub if_named: Option<Access>,
}

impl Most {
    pub fn at_most(self, access: Access) -> Self {
        Self { now: self.now.min(Some(access)), if_named: self.if_named.min(Some(access)) }
    }
}

/// Whether it is a program that runs with more than its user's rights. Those would outlast root's
/// writes, and anyone's through a shared mapping.
pub fn is_privileged(file: &File) -> sys::Result<bool> {
    let status = file.metadata()?;
    let has = |bits| status.mode() & bits == bits;
    Ok(status.is_file()
        && status.mode() & 0o111 != 0
        && (has(libc::S_ISUID) || has(libc::S_ISGID | libc::S_IXGRP) || has_capabilities(file)))
}

pub fn has_capabilities(file: &File) -> bool {
    let link = host::link_to(file);
    let arguments = [address(link.as_ptr()), address(c"security.capability".as_ptr())];
    // SAFETY: the kernel only reads the path and the name, since there is no room for a value.
    unsafe { sys::call(libc::SYS_getxattr, &arguments) }.is_ok()
}

fn identity(status: &Metadata) -> Identity {
    (status.dev(), status.ino())
}

fn is_device(status: &Metadata) -> bool {
    status.file_type().is_char_device() || status.file_type().is_block_device()
}

impl Guard {
    pub fn protect(&mut self, path: &Path, most: Access) -> std::io::Result<()> {
        self.protected.insert(identity(&path.metadata()?), most);
        Ok(())
    }

    pub fn allow_if_device(&mut self, path: &Path, access: Access) {
        if let Some(status) = path.metadata().ok().filter(is_device) {
            let granted = self.devices.entry(identity(&status)).or_insert(Access::Look);
            *granted = access.min(Access::Write).max(*granted);
        }
    }

    pub fn most(&self, path: &Path, file: &File) -> sys::Result<Most> {
        let status = file.metadata()?;
        // No list of file systems is whole, so whatever is mounted below these counts as one.
        let is_kernels = ["/proc", "/sys"].iter().any(|tree| path.starts_with(tree));
        let most = if is_kernels || KERNEL_FILE_SYSTEMS.contains(&host::file_system(file)?) {
            let describes = DESCRIPTIONS.iter().any(|part| path.starts_with(part));
            let is_top = path.parent() == Some(Path::new("/"));
            if describes { Some(Access::Read) } else { is_top.then_some(Access::Look) }
        } else if status.file_type().is_char_device() && MEMORY_DEVICES.contains(&status.rdev()) {
            Some(Access::Look)
        } else if is_device(&status) {
            let now = self.devices.get(&identity(&status)).unwrap_or(&Access::Look);
            return Ok(Most { now: Some(*now), if_named: Some(Access::Write) });
        } else {
            Some(*self.protected.get(&identity(&status)).unwrap_or(&Access::Change))
        };
        Ok(Most { now: most, if_named: most })
    }
}
