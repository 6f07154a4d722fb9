//! Keeps the coordinator's clock in step with the system clock, and logs when the two differ.

use std::mem::discriminant;
use std::time::Duration;

use highwater_common::units::duration::human;

use crate::clock::{Clock, Comparison};
use crate::event_loop::CoreHandle;

const INTERVAL: Duration = Duration::from_secs(1);

/// Returns when the event loop has ended.
pub async fn run(core: CoreHandle, clock: Clock) {
    let mut previous = Comparison::InStep;
    loop {
        tokio::time::sleep(INTERVAL).await;
        let clock = clock.clone();
        // The scheduler must hear of a jump before its timers see the new time, so this is done on the event loop. The
        // jump costs no node its lease, since the scheduler takes it for a pause of the coordinator.
        let compared = core.ask(move |core, _| {
            let comparison = clock.follow_system_clock();
            if let Comparison::Jumped(by) = comparison {
                core.scheduler.on_clock_jump(by);
            }
            comparison
        });
        let Ok(comparison) = compared.await else { return };
        if discriminant(&comparison) != discriminant(&previous) {
            log(comparison);
        }
        previous = comparison;
    }
}

fn log(comparison: Comparison) {
    match comparison {
        Comparison::InStep => {}
        Comparison::Jumped(lag) => tracing::info!("followed the system clock forward by {}", human(lag)),
        Comparison::Ahead(lead) => tracing::warn!(
            "the system clock has gone back by {}. The coordinator's clock runs slow until they meet, and until \
             then bookings start early. A restart corrects it at once",
            human(lead)
        ),
    }
}
