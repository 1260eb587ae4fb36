//! Keeps the sides of a comparison on one core, since cores drift apart in speed.

use anyhow::{Context, Result};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

#[derive(Clone, Copy)]
pub enum Core {
    /// For the programs that are measured.
    Work,
    /// For what makes their load. It is another core, unless there is only one.
    Load,
}

impl Core {
    /// Runs `job` on this core. The processes that it starts stay there.
    pub fn run<T>(self, job: impl FnOnce() -> Result<T>) -> Result<T> {
        let allowed = sched_getaffinity(None)?;
        let mut cores = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core));
        // The first core tends to take the most interrupts.
        let core = match self {
            Self::Work => cores.next_back(),
            Self::Load => cores.next(),
        };
        let mut only = CpuSet::new();
        only.set(core.context("this process may run on no core")?);
        sched_setaffinity(None, &only).context("cannot keep to one core")?;
        let result = job();
        sched_setaffinity(None, &allowed)?;
        result
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_job_gets_one_core_and_the_rest_come_back() {
        let allowed = || Ok(sched_getaffinity(None)?);
        let before = allowed().unwrap();
        let [work, load] = [Core::Work, Core::Load].map(|core| core.run(allowed).unwrap());
        assert_eq!([work.count(), load.count()], [1, 1]);
        assert_eq!(work == load, before.count() == 1);
        assert!(allowed().unwrap() == before);
    }
}
