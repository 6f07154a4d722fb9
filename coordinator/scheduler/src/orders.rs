//! What a node is told: all that it should be running.

use highwater_common::ids::NodeName;
use highwater_common::link::{Launch, Orders, Stamp, Step};
use highwater_common::text::{OsText, single_quoted};
use highwater_common::units::Time;
use highwater_common::workflow::{Command, TaskView};

use crate::Scheduler;
use crate::cluster::NodeIndex;
use crate::node::Delivery;
use crate::records::AttemptRecord;
use crate::sizing::advice::Advisor;
use crate::spark;

/// Without `--norc`, bash reads start-up files whenever its environment looks like that of an ssh command.
const DEFAULT_SHELL: [&str; 5] = ["bash", "--norc", "-euo", "pipefail", "-c"];

impl Scheduler {
    /// Orders with a new stamp and nothing else.
    pub(crate) fn empty_orders(&mut self) -> Orders {
        Orders {
            stamp: Stamp { epoch: self.config.epoch, sequence: self.next_number() },
            ..Orders::default()
        }
    }

    /// [`crate::Links`] adds acknowledgements and requests for logs.
    pub fn orders(&mut self, now: Time, node: &NodeName) -> Orders {
        let mut orders = self.empty_orders();
        let Some(index) = self.cluster.find(node) else { return orders };
        orders.probes = self.probes_due(now, index);
        orders.scratch.extend(self.cluster[index].scratch);
        for (id, placed) in &self.cluster[index].attempts {
            match placed.delivery {
                Delivery::Withheld => {}
                Delivery::Unconfirmed => orders.start.push(launch(
                    now,
                    index,
                    Advisor {
                        run: &self.runs[&id.run],
                        node: &self.cluster[index],
                        attempt: &placed.record,
                        predictor: &self.predictor,
                    },
                )),
                Delivery::Confirmed => orders.keep.push(*id),
                Delivery::Stopping => orders.stop.push(*id),
            }
        }
        self.order_checkpoints(now, index, &mut orders);
        orders
    }

    /// Whether a node has anything going on that it should report on often.
    pub(crate) fn is_busy(&self, node: &NodeName) -> bool {
        self.cluster.find(node).map(|index| &self.cluster[index]).is_some_and(|node| {
            !node.attempts.is_empty() || !node.probes.is_empty() || node.paused || node.stale.0 > 0
        })
    }
}

fn launch(now: Time, node: NodeIndex, advisor: Advisor) -> Launch {
    let Advisor { run, attempt, .. } = advisor;
    let task = run.workflow.task(attempt.id.task);
    let steps =
        task.steps().zip(&attempt.steps).zip(&attempt.shown.steps).map(|((step, (cap, threads)), shown)| {
            let (argv, passes_inputs) = argv(step, attempt);
            let (env, reservation) = (step.step_env().collect(), shown.reserved_bytes);
            Step {
                argv,
                passes_inputs,
                env,
                reservation,
                cap: *cap,
                sizing: advisor.for_step(step, reservation, *cap),
                threads: *threads,
            }
        });
    let (argv, passes_inputs) = argv(task, attempt);
    let is_attached = run.caller.as_ref().is_some_and(|caller| caller.attach.is_some());
    let may_be_resumed = run.record.workdir.is_some() && !is_attached && !task.is_sandboxed();
    Launch {
        attempt: attempt.id,
        task_name: task.name().into(),
        argv,
        passes_inputs,
        wrap: task.wrap(),
        pipe: steps.collect(),
        scratch: task.scratch().map(|_| run.scratch.size),
        checkpoint: task.checkpoint().cloned(),
        workdir: run.workdir(attempt.id.task),
        user: run.record.user.clone(),
        caller: run.caller.clone(),
        env: run.task_env(attempt.id.task),
        secrets: task.secrets(),
        inputs: task.inputs().to_vec(),
        inputs_required: !task.is_handler(),
        outputs: if task.is_sandboxed() { Vec::new() } else { task.outputs().to_vec() },
        jvm: task.jvm(),
        filing: run.filing(now, attempt.id.task, node),
        command_texts: if may_be_resumed { task.command_texts() } else { Vec::new() },
        reservation: attempt.shown.reserved_bytes,
        cap: attempt.cap,
        sizing: advisor.for_task(),
        group: attempt.group,
        threads: attempt.threads,
        resources: task.resources(),
        timeout: task.timeout(),
        grace: task.grace(),
    }
}

/// With whether the node is to add the inputs.
fn argv(task: TaskView, attempt: &AttemptRecord) -> (Vec<OsText>, bool) {
    match task.command() {
        Some(Command::Argv(argv)) => (argv.clone(), false),
        Some(Command::Shell(text)) => shell_argv(task, text),
        Some(Command::Pipe(_)) => (Vec::new(), false),
        Some(Command::Spark(_)) => (spark::argv(task, attempt), false),
        None => (vec!["false".into()], false),
    }
}

/// A shell takes no arrays from the environment. So it has the inputs from its arguments, which the node adds once
/// it has expanded the globs, and the outputs from quoted text.
fn shell_argv(task: TaskView, text: &str) -> (Vec<OsText>, bool) {
    let mut argv: Vec<OsText> = match task.shell() {
        Some(shell) => shell.iter().map(|word| word.as_str().into()).collect(),
        None => DEFAULT_SHELL.map(OsText::from).into(),
    };
    if !task.has_arrays() {
        argv.push(text.into());
        return (argv, false);
    }
    let mut script = String::new();
    let passes_inputs = !(task.inputs().is_empty() && task.outputs().is_empty());
    if passes_inputs {
        let outputs: Vec<String> = task.outputs().iter().map(|path| single_quoted(path)).collect();
        script = format!("inputs=(\"$@\"); set --; outputs=({}); ", outputs.join(" "));
    } else {
        script += "inputs=(); outputs=(); ";
    }
    // The word after the script is its `$0`, which the shell names in its messages.
    argv.extend([script + text, task.name().into()].map(OsText::from));
    (argv, passes_inputs)
}
