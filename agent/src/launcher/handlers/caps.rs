//! Writes the ledger's caps as the limits of cgroups.

use std::collections::HashMap;
use std::time::Instant;

use highwater_common::ids::RunId;
use highwater_common::units::Bytes;

use crate::cgroup::{Parent, Tree};
use crate::launcher::guard::Guard;
use crate::launcher::meter::Meter;
use crate::launcher::running::Running;
use crate::launcher::scratch::Scratch;
use crate::launcher::state::Launcher;
use crate::ledger::{Caps, Holder, Ledger, Limits, StepId};

/// A step that has no cgroup yet gets its cap when it is spawned.
pub struct CgroupCaps<'a> {
    tree: Option<&'a mut Tree>,
    guard: Option<&'a Guard>,
    running: &'a mut HashMap<StepId, Running>,
    scratches: &'a mut HashMap<RunId, Scratch>,
}

impl Launcher {
    pub fn ledger_and_caps(&mut self) -> (&mut Ledger, CgroupCaps<'_>) {
        let caps = CgroupCaps {
            tree: self.tree.as_mut(),
            guard: self.guard.as_ref(),
            running: &mut self.running,
            scratches: &mut self.scratches,
        };
        (&mut self.ledger, caps)
    }
}

impl CgroupCaps<'_> {
    fn meter(&mut self, holder: Holder) -> Option<&mut Meter> {
        Some(&mut self.running.get_mut(&holder.step()?)?.meter)
    }

    /// Returns the memory in use if the limits have no room for it. Otherwise it returns whether page cache or kernel
    /// memory would have to be reclaimed.
    fn check_room(&mut self, holder: Holder, limits: Limits) -> Result<bool, Bytes> {
        let steps = self.running.len();
        let Some(meter) = self.meter(holder) else { return Ok(false) };
        if meter.charge().is_some_and(|charge| limits.have_room_for(charge)) {
            return Ok(false);
        }
        let need = meter.sample(limits.cap, steps, Instant::now());
        let held = if limits.pause_at.is_some() { meter.held() } else { need };
        if limits.have_room_for(held) { Ok(true) } else { Err(held) }
    }

    fn move_guard_band(&mut self, holder: Holder, limits: Limits) {
        if let Some(running) = holder.step().and_then(|step| self.running.get_mut(&step)) {
            running.set_limits(limits, self.guard);
        }
    }

    fn write(&mut self, holder: Holder, cap: Bytes) -> bool {
        let Some(tree) = self.tree.as_deref_mut() else { return true };
        let cgroup = holder.step().and_then(|step| self.running.get_mut(&step)?.meter.cgroup());
        let limit_own =
            |tree: &Tree, limit| cgroup.is_none_or(|cgroup| tree.limit_attempt(cgroup, limit).is_ok());
        let run = match holder {
            Holder::Step(step) => step.attempt.run,
            Holder::Scratch(run) => run,
        };
        let replaced = self.scratches.get_mut(&run).and_then(|it| Some((it.replace_cap(holder, cap)?, it)));
        let Some((earlier, scratch)) = replaced else { return limit_own(tree, cap) };
        let pool = Parent::Scratch(run);
        let written =
            tree.limit_parent(pool, scratch.pooled_caps()).is_ok() && limit_own(tree, cap + scratch.size);
        if !written {
            scratch.replace_cap(holder, earlier);
            let _ = tree.limit_parent(pool, scratch.pooled_caps());
        }
        written
    }
}

impl Caps for CgroupCaps<'_> {
    fn lower(&mut self, holder: Holder, from: Limits, to: Limits) -> Result<(), Bytes> {
        let mut is_close = self.check_room(holder, to)?;
        // The band moves before the cap, so that a step which grows from here on is stopped in time. The step may
        // have grown since the first check, for as long as this thread had to wait for a cpu.
        self.move_guard_band(holder, to);
        if to.pause_at.is_some() {
            is_close = self.check_room(holder, to).inspect_err(|_| self.move_guard_band(holder, from))?;
        }
        // The kernel refuses a limit that it cannot reclaim down to, so at least that much is in use. And kernel memory
        // that only just fits would have the attempt killed for its next page.
        if !self.write(holder, to.cap)
            || (is_close
                && self.meter(holder).is_some_and(Meter::is_near_limit)
                && self.write(holder, from.cap))
        {
            self.move_guard_band(holder, from);
            return Err(to.cap);
        }
        if let Some(running) = holder.step().and_then(|step| self.running.get_mut(&step)) {
            running.own_limit.note_cap(to.cap);
        }
        Ok(())
    }

    fn raise(&mut self, holder: Holder, to: Limits) -> bool {
        let is_written = self.write(holder, to.cap);
        if is_written {
            self.move_guard_band(holder, to);
        }
        is_written
    }
}
