//! A stand-in library, joined to the compartment that holds the real one.

use super::{HostArguments, Words};
use crate::Reporter;
use crate::compartment::Compartment;
use crate::error::Error;
use crate::fault::{Fault, Site};
use crate::thread;
use bulkhead_abi::contract::{Contract, Function};
use bulkhead_abi::event::{Action, Reason};
use bulkhead_abi::plan::{Export, Plan};
use std::collections::HashMap;

pub struct Library {
    pub(super) compartment: &'static Compartment,
    pub(super) contract: &'static Contract,
    name: &'static str,
    /// By the stand-in's index.
    exports: Vec<Entry>,
    /// For each of the contract's functions, its index in `exports`, if this build has it.
    by_function: Vec<Option<usize>>,
}

pub(super) struct Entry {
    export: &'static Export,
    pub function: Option<&'static Function>,
    pub site: Site<'static>,
}

impl Library {
    /// Loads the library that a stand-in's plan describes.
    pub fn attach(plan: &[u8], report: Reporter) -> Result<&'static Self, Error> {
        thread::current().in_runtime(|| {
            let plan: &Plan =
                Box::leak(Box::new(postcard::from_bytes(plan).map_err(|_| Error::Plan)?));
            let library = Self::new(Compartment::for_plan(plan, report)?, plan)?;
            Ok(&*Box::leak(Box::new(library)))
        })
    }

    fn new(compartment: &'static Compartment, plan: &'static Plan) -> Result<Self, Error> {
        let (name, contract) = (plan.libraries[0].name.as_str(), &plan.contract);
        let site = Site {
            compartment: compartment.name,
            library: name,
            function: "its resolvers",
            entry: 0,
            on_fault: Action::Stopped,
        };
        let indexes: HashMap<&str, usize> =
            contract.functions.iter().map(|function| function.name.as_str()).zip(0..).collect();
        let mut by_function = vec![None; contract.functions.len()];
        let mut exports = Vec::new();
        for export in &plan.exports {
            let symbol = export.name.to_str().unwrap_or("a function whose name is not text");
            let index = indexes.get(symbol).copied();
            let mut entry =
                Entry { export, function: None, site: Site { function: symbol, ..site } };
            if let Some(index) = index {
                let function = &contract.functions[index];
                let address = compartment.visit(&site, |visit| visit.find(name, export));
                entry.site.entry = address.map_err(|failure| failure.while_loading(name))?;
                entry.site.on_fault =
                    if function.on_fault.is_some() { Action::Failed } else { Action::Stopped };
                entry.function = Some(function);
                by_function[index] = Some(exports.len());
            }
            exports.push(entry);
        }
        Ok(Self { compartment, contract, name, exports, by_function })
    }

    pub fn name(&self) -> &'static str {
        self.name
    }

    pub(super) fn entry_of(&self, function: u16) -> Option<&Entry> {
        self.exports.get((*self.by_function.get(usize::from(function))?)?)
    }

    #[cold]
    fn refuse(&self, entry: &Entry) -> Option<&'static Function> {
        let address =
            self.compartment.visit(&entry.site, |visit| visit.find(self.name, entry.export));
        let fault = Fault::new(
            Reason::NoContract,
            "the contract lacks this function; add it with --contract",
        );
        self.compartment.report_fault(&fault, &Site { entry: address.unwrap_or(0), ..entry.site });
        None
    }

    /// Calls the stand-in's export `index`, and returns the bits of its result. `None` means that
    /// the call failed with no way to say so: the fault is reported, and the program must stop.
    ///
    /// # Safety
    /// The arguments must be as the library's header asks for.
    #[inline]
    pub unsafe fn call(&'static self, index: usize, arguments: &HostArguments) -> Option<u64> {
        let entry = self.exports.get(index)?;
        thread::current().in_runtime(|| {
            self.compartment.count_call();
            let function = entry.function.or_else(|| self.refuse(entry))?;
            let mut words = Words::new();
            // SAFETY: the caller vouches for the arguments.
            unsafe { arguments.read(function, &mut words) };
            self.call_function(function, &entry.site, &mut words)
        })
    }
}
