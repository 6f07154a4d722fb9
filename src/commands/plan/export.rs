//! Writes a planned workflow as a graph for Graphviz or Mermaid. Task names appear only in escaped labels, so they
//! are never read as syntax.

use std::collections::HashMap;
use std::fmt::Write;

use clap::ValueEnum;
use highwater_common::api::Plan;
use highwater_common::workflow::Workflow;

use crate::print::seconds;

#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    Dot,
    Mermaid,
}

impl Format {
    /// Escapes and joins the lines of a label. Both formats read numeric entities, each in its own spelling.
    fn label(self, lines: &[String]) -> String {
        let (entity, line_break) = match self {
            Self::Dot => ("&#", "\\n"),
            Self::Mermaid => ("#", "<br>"),
        };
        let escaped = |c: char| match c {
            _ if c.is_alphanumeric() || " _-.,:".contains(c) => c.to_string(),
            '\\' if matches!(self, Self::Dot) => "\\\\".into(),
            _ => format!("{entity}{};", u32::from(c)),
        };
        lines
            .iter()
            .map(|line| line.chars().map(escaped).collect::<String>())
            .collect::<Vec<_>>()
            .join(line_break)
    }

    /// Writes the graph, with the critical path in bold.
    pub fn draw(self, workflow: &Workflow, plan: &Plan) -> String {
        let critical: HashMap<&str, usize> = plan.critical_path.iter().map(String::as_str).zip(0..).collect();
        let mut text = String::from(match self {
            Self::Dot => "digraph {\n  rankdir=LR\n  node [shape=box]\n",
            Self::Mermaid => "flowchart LR\n  classDef critical stroke-width:3px\n",
        });
        for (index, task) in workflow.tasks.iter().enumerate() {
            let figures = plan.tasks.get(&task.name).map(|planned| {
                format!("{}, {}", planned.memory_bytes, seconds(planned.end_s - planned.start_s))
            });
            let label = self.label(&[task.name.clone()].into_iter().chain(figures).collect::<Vec<_>>());
            let step_on_path = critical.get(task.name.as_str());
            _ = match self {
                Self::Dot => {
                    writeln!(
                        text,
                        "  t{index} [label=\"{label}\"{}]",
                        step_on_path.map_or("", |_| ", penwidth=3")
                    )
                }
                Self::Mermaid => {
                    writeln!(text, "  t{index}[\"{label}\"]{}", step_on_path.map_or("", |_| ":::critical"))
                }
            };
            for parent in &task.parents {
                let parent_step = critical.get(workflow.task(*parent).name());
                let is_critical =
                    parent_step.is_some_and(|parent_step| step_on_path == Some(&(parent_step + 1)));
                let parent = parent.index();
                _ = match self {
                    Self::Dot => writeln!(
                        text,
                        "  t{parent} -> t{index}{}",
                        if is_critical { " [penwidth=3]" } else { "" }
                    ),
                    Self::Mermaid => {
                        writeln!(text, "  t{parent} {} t{index}", if is_critical { "==>" } else { "-->" })
                    }
                };
            }
        }
        text + if matches!(self, Self::Dot) { "}\n" } else { "" }
    }
}
