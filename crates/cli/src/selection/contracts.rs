//! Which contract serves a library: the command line's, else the policy's, else the bundled one.

use super::at_line;
use crate::failure::refusal;
use anyhow::{Error, Result};
use bulkhead_abi::contract::Contract;
use bulkhead_abi::session::Compartment;
use bulkhead_policy::Located;
use std::path::{Path, PathBuf};

pub struct Contracts(Vec<Given>);

struct Given {
    contract: Contract,
    path: PathBuf,
    /// The compartment that lists it and the place where it does, if it comes from the policy.
    listed: Option<(String, Located<PathBuf>)>,
}

impl Contracts {
    pub fn load(files: &[PathBuf], policy: &[bulkhead_policy::Compartment]) -> Result<Self> {
        let mut contracts = Self(Vec::new());
        for path in files {
            contracts.add(path, None)?;
        }
        for compartment in policy {
            for file in &compartment.contracts {
                if let Err(error) = file.value.metadata() {
                    let path = &file.value;
                    let error = refusal!("cannot read {path:?}: {error}", "Check the path.");
                    return Err(at_line(file, error));
                }
                contracts.add(&file.value, Some((compartment.name.clone(), file.clone())))?;
            }
        }
        Ok(contracts)
    }

    fn add(&mut self, path: &Path, listed: Option<(String, Located<PathBuf>)>) -> Result<()> {
        let contract = bulkhead_contract::load(path)?;
        let given = Given { contract, path: path.to_owned(), listed };
        let library = &given.contract.library;
        let rival = self.0.iter().find(|other| {
            other.compartment() == given.compartment()
                && other.contract.library == *library
                && other.contract != given.contract
        });
        if let Some(Given { path: other, .. }) = rival {
            return Err(given.blame(refusal!(
                "{other:?} and {path:?} are both contracts for {library:?}",
                "Give only one of them.",
            )));
        }
        self.0.push(given);
        Ok(())
    }

    /// The libraries that have a contract.
    pub fn libraries(&self) -> Vec<&str> {
        let given = self.0.iter().map(|given| given.contract.library.as_str());
        given.chain(bulkhead_contract::bundled_names()).collect()
    }

    pub fn serving(&self, library: &str, compartment: Option<&str>) -> Result<Contract> {
        let given = self.0.iter().find(|given| {
            given.contract.library == library
                && (given.listed.is_none() || given.compartment() == compartment)
        });
        if let Some(given) = given {
            return Ok(given.contract.clone());
        }
        let bundled = bulkhead_contract::bundled(library).transpose()?;
        bundled.ok_or_else(|| {
            let known = self.libraries().join(", ");
            refusal!(
                "there is no contract for {library:?}, only for {known}",
                "Write one as docs/contracts.md describes, and pass it with --contract.",
            )
        })
    }

    /// A contract that serves nothing is most likely meant for a library that would run unsealed.
    pub fn check_all_serve(&self, compartments: &[Compartment]) -> Result<()> {
        for given in &self.0 {
            let (path, library) = (&given.path, &given.contract.library);
            let mut served = (compartments.iter())
                .filter(|it| given.compartment().is_none_or(|name| name == it.name))
                .flat_map(|compartment| &compartment.libraries);
            if !served.any(|isolated| isolated.name == *library) {
                let place = if given.listed.is_some() { "in this compartment" } else { "isolated" };
                return Err(given.blame(refusal!(
                    "{path:?} is a contract for {library:?}, which is not {place}",
                    "Isolate that library too, or leave the contract out.",
                )));
            }
        }
        Ok(())
    }
}

impl Given {
    fn compartment(&self) -> Option<&str> {
        self.listed.as_ref().map(|(name, _)| name.as_str())
    }

    /// Shows `error` at the policy's line, if there is one.
    fn blame(&self, error: Error) -> Error {
        match &self.listed {
            Some((_, line)) => at_line(line, error),
            None => error,
        }
    }
}
