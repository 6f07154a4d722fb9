//! The form that checks, plans and starts a workflow.

use highwater_common::api::{Plan, Role};
use highwater_common::wording::{counted, with_commas};
use highwater_common::workflow::Policy;
use maud::{Markup, html};
use serde::Deserialize;

use crate::layout::{Page, Viewer, field_value, table};
use crate::links;
use crate::widgets;

const EXAMPLE: &str =
    "name: hello\ntasks:\n  greet: { run: echo hello }\n  count: { run: seq 10, after: greet }";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Form {
    pub text: String,
    pub workdir: String,
    /// With `None`, the workflow's own policy applies.
    pub policy: Option<Policy>,
    /// Whether the user pressed Start, rather than Check.
    pub start: bool,
    /// The idempotency key. It is new each time the form is shown, so a double click starts only one run.
    pub key: String,
}

/// The result of checking the form's workflow.
pub enum Verdict {
    Unchecked,
    Refused(String),
    /// A plan or an error for each policy, and the policy that a run would use.
    Planned(Vec<(Policy, Result<Plan, String>)>, Policy),
}

pub fn page(viewer: Viewer, form: &Form, verdict: &Verdict) -> String {
    let main = html! {
        div.heading { h1 { "Submit" } }
        form.split method="post" action=(links::SUBMIT) {
            section.card.fields {
                label for="text" { "Workflow, as YAML or JSON" }
                // An HTML parser drops the first newline of a text area.
                textarea #text name="text" rows="20" required spellcheck="false" placeholder=(EXAMPLE) { "\n" (field_value(&form.text)) }
                label for="workdir" { "Working directory on the nodes" }
                input #workdir name="workdir" value=(field_value(&form.workdir)) placeholder="A fresh folder" spellcheck="false";
                input type="hidden" name="key" value=(form.key);
                div.actions {
                    button #check { "Check and plan" }
                    @if viewer.token.role.includes(Role::Submit) {
                        button.primary #start name="start" value="true" { "Start" }
                    } @else {
                        span.muted { "Your token may plan, but not start a run." }
                    }
                }
            }
            section.card #verdict {
                @match verdict {
                    Verdict::Unchecked => {
                        h2 { "Before it starts" }
                        p.muted { "A check lists the workflow's faults, or says when it would finish under each policy, around the work that is running now." }
                        p.muted { "Tasks get the agents' environment. A workflow that uses other files is started with " code { "highwater submit" } ", which sends them along with " code { "--upload" } "." }
                    }
                    Verdict::Refused(cause) => { h2 { "It cannot start" } pre.callout.bad role="alert" tabindex="0" { (cause) } }
                    Verdict::Planned(plans, chosen) => (planned(plans, *chosen)),
                }
            }
        }
    };
    Page { title: "Submit", section: links::SUBMIT, is_live: false }.render(viewer, &main)
}

fn planned(plans: &[(Policy, Result<Plan, String>)], chosen: Policy) -> Markup {
    let made = || plans.iter().filter_map(|(_, plan)| plan.as_ref().ok());
    let longest = made().map(|plan| plan.makespan_s).fold(0.0, f64::max);
    let rows = html! {
        @for (policy, plan) in plans {
            tr {
                td { label.choice { input type="radio" name="policy" value=(policy) checked[*policy == chosen]; (policy) } }
                @match plan {
                    Ok(plan) => {
                        td { div.progress { (widgets::stacked_bar(&[("used", plan.makespan_s)], longest, &widgets::seconds(plan.makespan_s))) span { (widgets::seconds(plan.makespan_s)) } } }
                        td.num { (widgets::seconds(plan.finish_s)) }
                    }
                    Err(cause) => td.wrap.muted colspan="2" { (cause) },
                }
            }
        }
    };
    html! {
        h2 { "It is valid" }
        (table("Finish time under each policy", &["Policy", "Finishes in", ">9 times in 10"], &rows))
        @if let Some(plan) = made().next() {
            p.muted {
                (counted(with_commas(plan.tasks.len() as u64), "task")) ". No plan takes less than " (widgets::seconds(plan.lower_bound_s))
                ". full-parallel starts tasks whatever their memory, so some may be killed and take longer."
            }
            @for notice in &plan.notices { p.callout { (widgets::with_code(notice)) } }
        }
    }
}
