//! A stand-in library, joined to the compartment that holds the real one.

use super::HostArguments;
use super::direct::Direct;
use super::shape::Shape;
use super::signature::Signature;
use crate::Reporter;
use crate::compartment::Compartment;
use crate::error::Error;
use crate::fault::{Cause, Site};
use crate::thread;
use crate::window::code::Target;
use bulkhead_abi::event::{Action, Reason};
use bulkhead_abi::plan::{Export, Plan};
use std::collections::HashMap;

pub struct Library {
    pub(super) compartment: &'static Compartment,
    pub(super) shapes: &'static [Shape],
    name: &'static str,
    /// By the stand-in's index. The error is an export that the contract lacks.
    exports: Vec<Result<Box<Entry>, &'static Export>>,
    /// For each of the contract's functions, its index in `exports`, if this build has it.
    by_function: Vec<Option<usize>>,
}

pub(super) struct Entry {
    pub signature: Signature,
    direct: Option<Direct>,
    pub site: Site<'static>,
    /// Where the function starts, in the compartment's code space.
    pub target: Option<Target>,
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
        let functions = &plan.contract.functions;
        let mut library = Self {
            compartment,
            shapes: plan.contract.structs.iter().map(Shape::new).collect::<Vec<_>>().leak(),
            name: &plan.libraries[0].name,
            exports: Vec::new(),
            by_function: vec![None; functions.len()],
        };
        let indexes: HashMap<&[u8], usize> =
            functions.iter().map(|function| function.name.as_bytes()).zip(0..).collect();
        for export in &plan.exports {
            let Some(&index) = indexes.get(export.name.as_bytes()) else {
                library.exports.push(Err(export));
                continue;
            };
            let mut site = library.site(export);
            let address = compartment.visit(&site, |visit| visit.find(library.name, export));
            site.entry = address.map_err(|failure| failure.while_loading(library.name))?;
            if functions[index].on_fault.is_some() {
                site.on_fault = Action::Failed;
            }
            library.by_function[index] = Some(library.exports.len());
            let signature = Signature::new(&functions[index], library.shapes);
            let target = compartment.sandbox.code.target(site.entry);
            let direct = Direct::new(&functions[index]);
            library.exports.push(Ok(Box::new(Entry { signature, direct, site, target })));
        }
        Ok(library)
    }

    fn site(&self, export: &'static Export) -> Site<'static> {
        let function = export.name.to_str().unwrap_or("a function whose name is not text");
        Site {
            compartment: self.compartment.name,
            library: self.name,
            function,
            entry: 0,
            on_fault: Action::Stopped,
        }
    }

    pub fn name(&self) -> &'static str {
        self.name
    }

    pub(super) fn entry_of(&self, function: u16) -> Option<&Entry> {
        self.exports.get((*self.by_function.get(usize::from(function))?)?)?.as_deref().ok()
    }

    /// Calls the stand-in's export `index`, and returns the bits of its result. `None` means that
    /// the call failed with no way to say so: the fault is reported, and the program must stop.
    ///
    /// # Safety
    /// The arguments must be as the library's header asks for.
    #[inline(always)]
    pub unsafe fn call(&'static self, index: usize, arguments: &HostArguments) -> Option<u64> {
        let export = self.exports.get(index)?;
        let thread = thread::current();
        let was_in_runtime = thread.set_in_runtime(true);

        let result = match export {
            Ok(entry)
                if let Some(direct) = &entry.direct
                    && direct.serves(arguments) =>
            {
                self.call_directly(entry, direct, arguments)
            }
            // SAFETY: the caller vouches for the arguments.
            Ok(entry) if entry.signature.objects.is_empty() => unsafe {
                self.call_lending::<false>(entry, arguments)
            },
            // SAFETY: as above.
            Ok(entry) => unsafe { self.call_lending::<true>(entry, arguments) },
            Err(export) => self.refuse(export),
        };
        thread.set_in_runtime(was_in_runtime);
        result
    }

    #[cold]
    fn refuse(&self, export: &'static Export) -> Option<u64> {
        let site = self.site(export);
        let address = self.compartment.visit(&site, |visit| {
            visit.count_call();
            visit.find(self.name, export)
        });
        let cause = Cause::Fault(
            Reason::NoContract,
            "the contract lacks this function; add it with --contract",
        );
        self.compartment.report_fault(
            &cause,
            &Site { entry: address.unwrap_or(0), ..site },
            Default::default(),
        );
        None
    }
}
