//! From the command line and the policy to compartments, each library with its file and contract.

mod contracts;
mod library;

use crate::failure::refusal;
use crate::plan::c_string;
use anyhow::{Error, Result};
use bulkhead_abi::plan::Limits;
use bulkhead_abi::session::{Compartment, Library};
use bulkhead_elf::{Closure, Search};
use bulkhead_policy::Located;
use contracts::Contracts;
use library::{Finder, Found};
use std::ffi::OsString;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Wishes {
    /// Seal this library in a compartment of its own: z, libz, libz.so.1 or a path
    #[arg(long, value_name = "LIB")]
    isolate: Vec<OsString>,
    /// Take compartments and their limits from this file
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// Use this contract for its library, in place of any bundled one
    #[arg(long, value_name = "FILE")]
    contract: Vec<PathBuf>,
    /// Fault when a library uses a pointer that was not lent to it. Slow; for testing a contract
    #[arg(long)]
    check_pointers: bool,
}

/// The wishes, with every file that they name read.
pub struct Request {
    isolate: Vec<OsString>,
    policy: Vec<bulkhead_policy::Compartment>,
    contracts: Contracts,
    checks_pointers: bool,
}

impl Wishes {
    pub fn read(self) -> Result<Request> {
        let policy = self.policy.as_deref().map(bulkhead_policy::load).transpose()?;
        let policy = policy.map_or(Vec::new(), |policy| policy.compartments);
        if self.isolate.is_empty() && policy.iter().all(|listed| listed.libraries.is_empty()) {
            return Err(refusal!(
                "there is nothing to isolate",
                "Name a library with --isolate, or list some in a --policy file.",
            ));
        }
        let contracts = Contracts::load(&self.contract, &policy)?;
        Ok(Request {
            isolate: self.isolate,
            policy,
            contracts,
            checks_pointers: self.check_pointers,
        })
    }
}

impl Request {
    /// `program` holds the program and what it loads at its start.
    pub fn resolve(self, search: &Search, program: &Closure) -> Result<Vec<Compartment>> {
        let finder = Finder { search, program, contracted: self.contracts.libraries() };
        let checks_pointers = self.checks_pointers;
        let mut compartments: Vec<Compartment> = Vec::new();
        for listed in &self.policy {
            let (name, limits) = (listed.name.clone(), listed.limits);
            let index = compartments.len();
            compartments.push(Compartment { name, limits, checks_pointers, libraries: Vec::new() });
            for wish in &listed.libraries {
                let at_its_line = |error| at_line(wish, error);
                let found = finder.find(wish.value.as_ref()).map_err(at_its_line)?;
                if let Some(Compartment { name: holder, .. }) = holder(&compartments, &found.name) {
                    let name = &found.name;
                    return Err(at_its_line(refusal!(
                        "{name:?} is already in the compartment {holder:?}",
                        "List each library once.",
                    )));
                }
                let library = self.with_contract(found, Some(&listed.name)).map_err(at_its_line)?;
                compartments[index].libraries.push(library);
            }
        }
        for wish in &self.isolate {
            let found = finder.find(wish)?;
            if holder(&compartments, &found.name).is_none() {
                let name = unused_name(&compartments, &found.name);
                let libraries = vec![self.with_contract(found, None)?];
                let limits = Limits::default();
                compartments.push(Compartment { name, limits, checks_pointers, libraries });
            }
        }
        self.contracts.check_all_serve(&compartments)?;
        Ok(compartments)
    }

    fn with_contract(&self, found: Found, compartment: Option<&str>) -> Result<Library> {
        let contract = self.contracts.serving(&found.name, compartment)?;
        Ok(Library { name: found.name, path: c_string(found.path)?, contract })
    }
}

fn holder<'a>(compartments: &'a [Compartment], library: &str) -> Option<&'a Compartment> {
    compartments.iter().find(|it| it.libraries.iter().any(|held| held.name == library))
}

/// `libz` for `libz.so.1`, unless another compartment has that name.
fn unused_name(compartments: &[Compartment], library: &str) -> String {
    let stem = library.split_once(".so").map_or(library, |(stem, _)| stem);
    let mut name = stem.to_owned();
    for number in 2.. {
        if compartments.iter().all(|compartment| compartment.name != name) {
            break;
        }
        name = format!("{stem}-{number}");
    }
    name
}

/// Shows `error` at the line of the policy that led to it.
fn at_line<T>(place: &Located<T>, error: Error) -> Error {
    place.error(&format!("{error:#}").replace("\n  ", "\n")).into()
}
