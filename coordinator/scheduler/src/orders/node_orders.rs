//! Puts together all of one node's orders.

use highwater_common::link::{FetchId, Orders, Probe};
use highwater_common::units::Time;
use highwater_predictor::Predictor;

use super::fetch::{fetch, files_elsewhere};
use super::files::filing;
use super::launch::launch;
use super::objects::object_order;
use crate::cluster::{Cluster, Delivery, NodeIndex};
use crate::queue::Queue;
use crate::run::Runs;

/// The orders have no stamp yet. The probes in them are noted as sent.
pub fn orders_for(
    (now, epoch): (Time, u32),
    index: NodeIndex,
    cluster: &mut Cluster,
    runs: &Runs,
    queue: &Queue,
    predictor: &Predictor,
) -> Orders {
    let mut orders = Orders::default();
    let is_wanted =
        |id, task| runs.get(id).is_some_and(|run| run.phase(task).is_probing() || run.is_removing(task));
    for (id, task) in cluster.take_due_probes(now, index, is_wanted) {
        let (run, filing) = (&runs[id], filing(now, &runs[id], &queue[id], task, index));
        orders.probes.push(if run.is_removing(task) {
            run.removal(task, filing)
        } else {
            Probe {
                objects: object_order(run, task),
                elsewhere: files_elsewhere(run, task, index, cluster),
                ..run.probe(task, filing)
            }
        });
    }
    let node = &cluster[index];
    orders.scratch.extend(node.scratch);
    for (&serial, ordered) in node.fetches() {
        let id = FetchId { epoch, serial };
        if ordered.is_confirmed {
            orders.keep_fetching.push(id);
        } else if let Some(run) = runs.get(ordered.run) {
            orders.fetch.push(fetch(id, ordered, run, index, cluster));
        }
    }
    for (&id, attempt) in &node.attempts {
        match attempt.delivery {
            Delivery::Withheld => continue,
            Delivery::Unconfirmed => {
                let (run, queue) = (&runs[id.run], &queue[id.run]);
                let filing = filing(now, run, queue, id.task, index);
                orders.start.push(launch(&attempt.record, filing, run, queue, node, predictor));
            }
            Delivery::Confirmed => orders.keep.push(id),
            Delivery::Stopping => orders.stop.push(id),
        }
        if attempt.takes_checkpoints
            && let Some(checkpoint) = runs[id.run].workflow.task(id.task).checkpoint()
        {
            if attempt.delivery != Delivery::Stopping {
                let interval = checkpoint.interval(node.record.health.risk.time_to_failure(now));
                orders.checkpoints.push((id, interval.as_secs_f64()));
            } else if attempt.eviction.is_some() {
                orders.suspend.push(id);
            }
        }
    }
    orders
}
