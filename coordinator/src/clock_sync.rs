//! Keeps the coordinator's clock in step with the system clock, and logs when the two differ.

use std::mem::discriminant;
use std::time::Duration;

use highwater_common::units::duration::human;

use crate::clock::{Clock, Comparison};
use crate::event_loop::{Core, CoreHandle};

const INTERVAL: Duration = Duration::from_secs(1);

/// Returns when the event loop has ended.
pub async fn run(core: CoreHandle, clock: Clock) {
    let mut previous = Comparison::InStep;
    loop {
        tokio::time::sleep(INTERVAL).await;
        let clock = clock.clone();
        // On the event loop, no run can be added between the check and the jump.
        let compared = core.ask(move |core, _| clock.follow_system_clock(|| may_jump(core)));
        let Ok(comparison) = compared.await else { return };
        if discriminant(&comparison) != discriminant(&previous) {
            log(comparison);
        }
        previous = comparison;
    }
}

/// A jump would count against a run's `timeout`, so it waits until no live run has one. It costs no node its lease,
/// since the scheduler takes it for a pause of the coordinator.
fn may_jump(core: &Core) -> bool {
    let mut workflows = core.progress.live().filter_map(|run| core.scheduler.view().workflow(run));
    workflows.all(|workflow| workflow.timeout.is_none())
}

fn log(comparison: Comparison) {
    match comparison {
        Comparison::InStep => {}
        Comparison::Jumped(lag) => tracing::info!("followed the system clock forward by {}", human(lag)),
        Comparison::Behind(lag) => tracing::warn!(
            "the system clock has moved forward by {}. The coordinator follows it once no live run has a timeout, \
             and until then bookings start late",
            human(lag)
        ),
        Comparison::Ahead(lead) => tracing::warn!(
            "the system clock has gone back by {}. The coordinator's clock runs slow until they meet, and until \
             then bookings start early. A restart corrects it at once",
            human(lead)
        ),
    }
}
