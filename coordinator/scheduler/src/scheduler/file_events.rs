//! Tells a run without a `workdir` what has become of the nodes that have its files, and carries out what follows.

use highwater_common::api::NodeState;
use highwater_common::ids::RunId;

use super::Scheduler;
use super::state::RunTimer;
use crate::queue::find_home;
use crate::records::Stop;
use crate::run::Standing;

impl Scheduler {
    pub(super) fn settle_files(&mut self, id: RunId) {
        let Some(run) = self.runs.get_mut(id).filter(|run| run.moves_files() || run.is_recovering()) else {
            return;
        };
        let (cluster, driving) = (&self.cluster, &mut self.driving);
        // A node that is awaited after a restart may yet report what it has made.
        if !cluster.awaits_nodes() {
            run.check_holders(cluster.shape(), |holder| match find_home(cluster, holder) {
                Some(node) if node.state != NodeState::Down => Standing::Up,
                Some(node) if node.lease_end > driving.now => {
                    driving.timers.set(node.lease_end, (id, RunTimer::HomeGivenUp));
                    Standing::Down
                }
                _ => Standing::Gone,
            });
        }
        run.recover();
        let must_stop = run.has_to_give_up();
        let running = self.queue[id].running();
        let void = run.take_void_attempts().iter().filter_map(|task| running.get(task).copied()).collect();
        self.stop_attempts(void);
        if must_stop {
            self.stop_run(id, Stop::Cancelled);
        }
    }

    /// An end run works in the folder of the run that it reports on, and so gets its files from that run's holders.
    pub(super) fn pass_files_to_end_run(&mut self, id: RunId, subject: RunId) {
        let (end_run, Some(subject)) = (&self.runs[id], self.runs.get(subject)) else { return };
        if end_run.has_inherited_files() || !subject.moves_files() {
            return;
        }
        let files = subject.files_for_end_run(end_run);
        if let Some(end_run) = self.runs.get_mut(id) {
            end_run.inherit_files(files);
        }
        self.refresh(id);
    }
}
