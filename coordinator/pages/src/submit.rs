//! The form that checks, plans and starts a workflow.

use highwater_common::api::{Plan, Role};
use highwater_common::wording::{counted, with_commas};
use highwater_common::workflow::Policy;
use maud::{Markup, html};
use serde::Deserialize;

use crate::frame::{Page, Viewer, field_value, table};
use crate::links;
use crate::words;

const EXAMPLE: &str =
    "name: hello\ntasks:\n  greet: { run: echo hello }\n  count: { run: seq 10, after: greet }";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Form {
    pub text: String,
    pub workdir: String,
    /// `None` leaves it to the workflow.
    pub policy: Option<Policy>,
    /// Set by the button that starts it.
    pub start: bool,
    /// New each time that the form is shown, so that a double click starts one run.
    pub key: String,
}

pub enum Verdict {
    Unchecked,
    Refused(String),
    /// For each policy, with the one that would be taken.
    Planned(Vec<(Policy, Result<Plan, String>)>, Policy),
}

pub fn page(viewer: Viewer, form: &Form, verdict: &Verdict) -> String {
    let main = html! {
        div.heading { h1 { "Submit" } }
        form.split method="post" action=(links::SUBMIT) {
            section.card.fields {
                label for="text" { "Workflow, as YAML or JSON" }
                // A parser drops the first newline of a text area.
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
                        p.muted { "Tasks get the agents' environment. A workflow that uses other files is started with " code { "highwater submit" } "." }
                    }
                    Verdict::Refused(cause) => { h2 { "It cannot start" } pre.callout.bad role="alert" tabindex="0" { (cause) } }
                    Verdict::Planned(plans, chosen) => (planned(plans, *chosen)),
                }
            }
        }
    };
    Page { title: "Submit", section: links::SUBMIT, is_live: false }.around(viewer, &main)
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
                        td { div.progress { (words::stack(&[("used", plan.makespan_s)], longest, &words::seconds(plan.makespan_s))) span { (words::seconds(plan.makespan_s)) } } }
                        td.num { (words::seconds(plan.finish_s)) }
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
                (counted(with_commas(plan.tasks.len() as u64), "task")) ". No plan takes less than " (words::seconds(plan.lower_bound_s))
                ". full-parallel starts tasks whatever their memory, so some may be killed and take longer."
            }
            @for notice in &plan.notices { p.callout { (words::with_code(notice)) } }
        }
    }
}
