//! What a node is told: all that it should be running.

use highwater_common::ids::NodeName;
use highwater_common::link::{Launch, Orders, Stamp, Step};
use highwater_common::text::OsText;
use highwater_common::units::Time;
use highwater_common::workflow::{Command, TaskView};

use crate::Scheduler;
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
                Delivery::Unconfirmed => orders.start.push(launch(Advisor {
                    run: &self.runs[&id.run],
                    node: &self.cluster[index],
                    attempt: &placed.record,
                    predictor: &self.predictor,
                })),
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

fn launch(advisor: Advisor) -> Launch {
    let Advisor { run, attempt, .. } = advisor;
    let task = run.workflow.task(attempt.id.task);
    let params = run.workflow.params.iter().map(|(name, value)| (format!("param_{name}"), value.clone()));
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
        env: params.chain(task.variables()).chain(task.env()).collect(),
        secrets: task.secrets(),
        inputs: task.inputs().to_vec(),
        inputs_required: !task.is_handler(),
        outputs: if task.is_sandboxed() { Vec::new() } else { task.outputs().to_vec() },
        jvm: task.jvm(),
        stale_outputs: run.task(attempt.id.task).record.setbacks().stale_outputs.iter().cloned().collect(),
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

/// With whether the node is to add the inputs. Bash takes no arrays from the environment, so it has those from its
/// arguments, and the outputs from single quotes, inside which only a quote itself has meaning.
fn argv(task: TaskView, attempt: &AttemptRecord) -> (Vec<OsText>, bool) {
    match (task.command(), task.shell()) {
        (Some(Command::Argv(argv)), _) => (argv.clone(), false),
        (Some(Command::Shell(text)), Some(shell)) => {
            (shell.iter().chain([text]).map(|word| word.as_str().into()).collect(), false)
        }
        (Some(Command::Shell(text)), None) => {
            let (mut script, passes_inputs) = (String::new(), text.contains("inputs"));
            if passes_inputs {
                script += "inputs=(\"$@\"); set --; ";
            }
            if text.contains("outputs") {
                let quoted = task.outputs().iter().map(|path| format!("'{}'", path.replace('\'', r"'\''")));
                script += &format!("outputs=({}); ", quoted.collect::<Vec<_>>().join(" "));
            }
            script += text;
            // The word after the script is its `$0`, which bash names in its messages.
            let words = DEFAULT_SHELL.into_iter().chain([script.as_str(), task.name()]);
            (words.map(OsText::from).collect(), passes_inputs)
        }
        (Some(Command::Pipe(_)), _) => (Vec::new(), false),
        (Some(Command::Spark(_)), _) => (spark::argv(task, attempt), false),
        (None, _) => (vec!["false".into()], false),
    }
}
