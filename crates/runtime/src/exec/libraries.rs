//! The program's libraries. Each is translated and verified when its loader first maps it.

use super::{Host, Trouble, limits, module_name};
use crate::broker::files::{number, path_of};
use crate::broker::{Code, Request, Served, Source, deny};
use crate::error::Error;
use crate::loader::Binary;
use crate::sys::lock;
use crate::window::translation::Translation;
use bulkhead_abi::image::MAX_ADDRESS;
use bulkhead_abi::plan::Identity;
use std::cell::Cell;
use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::Mutex;

/// Each takes a descriptor, and an entry in the cache.
const MAX_LIBRARIES: usize = 2048;

struct Library {
    identity: Identity,
    name: &'static str,
    translation: Translation,
    bias: Cell<Option<u32>>,
}

pub struct Libraries {
    host: Host,
    known: Mutex<Vec<Library>>,
}

pub fn open(host: &Host, path: &Path) -> Result<Binary, Error> {
    let file = File::open(path).map_err(|cause| Error::file(path, cause))?;
    Ok(Binary { name: module_name(path), translation: translate(host, path, &file)?, file })
}

fn translate(host: &Host, path: &Path, file: &File) -> Result<Translation, Error> {
    let image = || {
        let len = file.metadata()?.len();
        if len > MAX_ADDRESS.into() {
            return Err(io::Error::other("it is larger than 2 GiB. Strip it, or run it natively"));
        }
        // The program shares the file's position.
        let mut bytes = vec![0; len as usize];
        file.read_exact_at(&mut bytes, 0)?;
        (host.translate)(&bytes).map_err(io::Error::other)
    };
    Translation::open(&image().map_err(|cause| Error::file(path, cause))?)
}

impl Libraries {
    pub fn new(host: Host) -> Self {
        Self { host, known: Mutex::default() }
    }

    /// Serves the loader's `mmap` of a regular file.
    pub fn map(&self, request: &Request, file: &File, complain: impl Fn(Trouble)) -> Served {
        let status = file.metadata()?;
        // A file with no name is a JIT's way round a refusal.
        if status.nlink() == 0 {
            return deny(libc::EACCES);
        }
        let identity = Identity::from(&status);
        let mut known = lock(&self.known);
        let index = known.iter().position(|it| it.identity == identity).unwrap_or(known.len());
        if index == MAX_LIBRARIES {
            return deny(libc::ENOMEM);
        }
        if index == known.len() {
            let path = path_of(file)?;
            let translation = limits::lifted(|| translate(&self.host, &path, file));
            let translation = translation.or_else(|error| {
                complain(Trouble::Library(error.to_string()));
                deny(libc::EACCES)
            })?;
            let name = module_name(&path);
            known.push(Library { identity, name, translation, bias: Cell::new(None) });
        }
        let Library { name, translation, bias, .. } = &known[index];
        let code = Some(Code { name, translation, bias });
        Ok(request
            .map(request.mapping(), Some(Source { descriptor: number(file) as i32, code }))?)
    }
}
