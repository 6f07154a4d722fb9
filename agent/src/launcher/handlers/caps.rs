//! Writes the ledger's caps as the limits of cgroups.

use std::collections::HashMap;
use std::time::Instant;

use highwater_common::ids::RunId;
use highwater_common::units::Bytes;

use crate::cgroup::{Parent, Tree};
use crate::launcher::meter::Meter;
use crate::launcher::running::Running;
use crate::launcher::scratch::Scratch;
use crate::launcher::state::Launcher;
use crate::ledger::{Caps, Holder, Ledger, StepId, nearly_fills};

/// A step that has no cgroup yet gets its cap when it is spawned.
pub struct CgroupCaps<'a> {
    tree: Option<&'a mut Tree>,
    running: &'a mut HashMap<StepId, Running>,
    scratches: &'a mut HashMap<RunId, Scratch>,
}

impl Launcher {
    pub fn ledger_and_caps(&mut self) -> (&mut Ledger, CgroupCaps<'_>) {
        let caps = CgroupCaps {
            tree: self.tree.as_mut(),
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
    fn lower(&mut self, holder: Holder, from: Bytes, cap: Bytes) -> Result<(), Bytes> {
        let (steps, mut is_close) = (self.running.len(), false);
        if let Some(meter) = self.meter(holder)
            && meter.charge().is_none_or(|charge| nearly_fills(charge, cap))
        {
            let need = meter.sample(cap, steps, Instant::now());
            if nearly_fills(need, cap) {
                return Err(need);
            }
            is_close = true;
        }
        // The kernel refuses a limit that it cannot reclaim down to, so at least that much is in use.
        if !self.write(holder, cap) {
            return Err(cap);
        }
        // Kernel memory that only just fits would have the attempt killed for its next page.
        if is_close && self.meter(holder).is_some_and(Meter::is_near_limit) && self.write(holder, from) {
            return Err(cap);
        }
        if let Some(running) = holder.step().and_then(|step| self.running.get_mut(&step)) {
            running.own_limit.note_cap(cap);
        }
        Ok(())
    }

    fn raise(&mut self, holder: Holder, cap: Bytes) -> bool {
        self.write(holder, cap)
    }
}
