//! Waits for nodes to have done something about a dataset, which mostly takes a few milliseconds.

use std::sync::Arc;
use std::time::Duration;

use highwater_common::units::Time;
use highwater_scheduler::Scheduler;
use tokio::time::{Instant, sleep};

use crate::api::{ApiError, App};

const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// Asks the scheduler until it has an answer, at pauses that grow with the wait. The question is told whether
/// `patience` is up, and should answer then.
pub async fn until<T: Send + 'static>(
    app: &App,
    patience: Duration,
    question: impl Fn(&mut Scheduler, Time, bool) -> Option<T> + Send + Sync + 'static,
) -> Result<T, ApiError> {
    let (began, question) = (Instant::now(), Arc::new(question));
    loop {
        let (question, is_last) = (question.clone(), began.elapsed() >= patience);
        if let Some(answer) =
            app.core.ask(move |core, now| question(&mut core.scheduler, now, is_last)).await?
        {
            return Ok(answer);
        }
        sleep((began.elapsed() / 8).min(LONGEST_PAUSE)).await;
    }
}
