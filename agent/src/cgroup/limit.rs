//! Makes cgroups, and moves processes into them and sets their limits through cgroups-rs.
//!
//! Only its controller for one exact path is used. Its `Cgroup` type writes to every ancestor, and moves
//! processes to the root of the hierarchy.

use std::error::Error;
use std::{fs, io};

use cgroups_rs::Controller;
use cgroups_rs::memory::MemController;
use highwater_common::units::Bytes;
use nix::unistd::Pid;

use super::directory::{Cgroup, CgroupError, Version};

impl Cgroup {
    fn controller(&self) -> MemController {
        MemController::new(self.path.clone(), self.version == Version::V2)
    }

    fn failure(&self, error: &cgroups_rs::error::Error) -> CgroupError {
        let code = error.source().and_then(|cause| cause.downcast_ref::<io::Error>()?.raw_os_error());
        let cause = code.map_or_else(|| io::Error::other(error.to_string()), io::Error::from_raw_os_error);
        CgroupError::Write { path: self.path.clone(), cause }
    }

    pub(super) fn create(&self) -> Result<(), CgroupError> {
        // The `create` of cgroups-rs only logs a failure.
        fs::create_dir_all(&self.path).map_err(|cause| CgroupError::Write { path: self.path.clone(), cause })
    }

    /// Moves a process in, with all its threads.
    pub(super) fn adopt(&self, pid: Pid) -> Result<(), CgroupError> {
        let pid = u64::from(pid.as_raw().unsigned_abs()).into();
        self.controller().add_task_by_tgid(&pid).map_err(|error| self.failure(&error))
    }

    /// Fails, and kills nothing, if the charge cannot be brought under the limit.
    ///
    /// `with_swap` also sets v1's limit on memory and swap together, which may never be the lower of the two.
    pub(super) fn set_limit(&mut self, limit: Option<Bytes>, with_swap: bool) -> Result<(), CgroupError> {
        if limit == self.limit {
            return Ok(());
        }
        if let Some(lower) = limit.filter(|limit| *limit < self.limit.unwrap_or(Bytes::MAX)) {
            self.reclaim_down_to(lower)?;
        }
        let controller = self.controller();
        let value = |limit: Option<Bytes>| limit.and_then(|limit| i64::try_from(limit.0).ok()).unwrap_or(-1);
        let written = if !with_swap {
            controller.set_limit(value(limit))
        } else if limit.unwrap_or(Bytes::MAX) > self.limit.unwrap_or(Bytes::MAX) {
            controller.set_memswap_limit(value(limit)).and_then(|()| controller.set_limit(value(limit)))
        } else {
            controller.set_limit(value(limit)).and_then(|()| {
                let lowered = controller.set_memswap_limit(value(limit));
                if lowered.is_err() {
                    let _ = controller.set_limit(value(self.limit));
                }
                lowered
            })
        };
        written.map_err(|error| self.failure(&error))?;
        self.limit = limit;
        Ok(())
    }

    /// Sets the charge above which v2 slows the cgroup's allocations down. There is no such limit on v1.
    pub fn set_high(&mut self, high: Option<Bytes>) {
        if self.version == Version::V2 && high != self.high && self.write_high(high).is_ok() {
            self.high = high;
        }
    }

    fn write_high(&self, high: Option<Bytes>) -> Result<(), CgroupError> {
        self.write("memory.high", &high.map_or("max".into(), |high| high.0.to_string()))
    }

    /// If the kernel cannot reclaim down to a new limit, v1 refuses the limit but v2 kills. Lowering `memory.high`
    /// reclaims just as hard and never kills, so that is done first. It is put back at once, since it stalls the
    /// task.
    fn reclaim_down_to(&self, limit: Bytes) -> Result<(), CgroupError> {
        let fits = || self.gauge().ok().and_then(|gauge| gauge.read()).is_none_or(|charge| charge <= limit);
        if self.version == Version::V1 || fits() {
            return Ok(());
        }
        self.write_high(Some(limit))?;
        let reclaimed = fits();
        self.write_high(self.high)?;
        if reclaimed {
            Ok(())
        } else {
            Err(CgroupError::Write { path: self.path.clone(), cause: io::ErrorKind::ResourceBusy.into() })
        }
    }
}
