//! The layout around every page, the parts that pages share, and the pages for signing in and for errors.

use highwater_common::api::{Role, Token};
use highwater_common::text::{escape_invisible, is_invisible};
use highwater_common::units::Time;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use crate::{assets, links};

/// The user who is viewing a page, and the time at which it is rendered.
#[derive(Clone, Copy)]
pub struct Viewer<'a> {
    pub token: &'a Token,
    pub now: Time,
}

impl Viewer<'_> {
    pub(crate) fn may_change(&self, owner: &str) -> bool {
        self.token.role == Role::Admin || (self.token.role == Role::Submit && self.token.owner == owner)
    }
}

pub(crate) struct Page<'a> {
    pub title: &'a str,
    /// The URL of the section that the navigation bar marks as current.
    pub section: &'a str,
    /// Whether the script keeps refreshing the page.
    pub is_live: bool,
}

/// Renders the value of a form field so that it is submitted unchanged. Its invisible characters become character
/// references, which [`document`] does not escape.
pub(crate) fn field_value(text: &str) -> Markup {
    html! {
        @for character in text.chars() {
            @if is_invisible(character) { (PreEscaped(format!("&#{};", u32::from(character)))) } @else { (character) }
        }
    }
}

/// Renders a whole page. Invisible characters are shown as escapes, so that a name cannot pass for another.
fn document(title: &str, head: &Markup, body: &Markup) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta name="color-scheme" content="light dark";
                title { (title) " · Highwater" }
                (head)
            }
            body { (patterns()) (body) }
        }
    };
    escape_invisible(&page.into_string()).into_owned()
}

/// Returns the tags that load the site's stylesheet, icon and script.
fn asset_tags() -> Markup {
    html! {
        link rel="stylesheet" href=(links::STYLE);
        link rel="icon" href=(links::ICON);
        script defer src=(links::SCRIPT) {}
    }
}

/// Defines the hatch patterns, which tell areas apart without colour, and the arrowhead of the graph.
fn patterns() -> Markup {
    html! {
        svg.definitions aria-hidden="true" {
            @for name in ["bad", "reserved", "off"] {
                pattern id=(format!("hatch-{name}")) class=(name) width="6" height="6" patternUnits="userSpaceOnUse"
                    patternTransform=(if name == "bad" { "rotate(-45)" } else { "rotate(45)" }) {
                    rect.ground width="6" height="6" {}
                    rect.stripe width="2" height="6" {}
                }
            }
            marker #arrow viewBox="0 0 8 8" refX="7" refY="4" markerWidth="8" markerHeight="8" markerUnits="userSpaceOnUse"
                orient="auto" { path d="M0 1L7 4L0 7z" {} }
        }
    }
}

fn brand() -> Markup {
    html! { (PreEscaped(assets::ICON)) "Highwater" }
}

impl Page<'_> {
    pub fn render(&self, viewer: Viewer, main: &Markup) -> String {
        let sections = [
            (links::HOME, "Cluster"),
            (links::RUNS, "Runs"),
            (links::KINDS, "Kinds"),
            (links::SUBMIT, "Submit"),
        ];
        let body = html! {
            a.skip href="#main" { "Skip to the content" }
            header.top {
                a.brand href=(links::HOME) { (brand()) }
                nav aria-label="Sections" {
                    @for (address, name) in sections {
                        a href=(address) aria-current=[(address == self.section).then_some("page")] { (name) }
                    }
                }
                form.who method="post" action=(links::SIGN_OUT) {
                    span title=(format!("The role {}", viewer.token.role)) { (viewer.token.name) }
                    button.plain { "Sign out" }
                }
            }
            p #offline role="status" hidden { "The coordinator does not answer. This page is out of date." }
            main #main data-live[self.is_live] { (main) }
        };
        document(self.title, &asset_tags(), &body)
    }
}

/// Renders a page as one file that loads nothing else.
pub(crate) fn standalone(title: &str, note: &str, main: &Markup) -> String {
    let head = html! {
        meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
        style { (PreEscaped(assets::STYLE)) }
    };
    let body = html! {
        header.top { span.brand { (brand()) } span.who { (note) } }
        main { (main) }
    };
    document(title, &head, &body)
}

/// Renders the sign-in form. `next` is the URL to go to after signing in.
pub fn sign_in(next: &str, refusal: Option<&str>) -> String {
    let body = html! {
        main.door {
            form.card method="post" action=(links::SIGN_IN) {
                h1.brand { (brand()) }
                p.muted { code { "highwater ui" } " opens this page signed in. Or paste a token that may read." }
                @if let Some(refusal) = refusal { p.callout.bad role="alert" { (refusal) } }
                input type="hidden" name="next" value=(next);
                label for="token" { "Token" }
                input #token type="password" name="token" required autofocus autocomplete="current-password";
                button.primary { "Sign in" }
            }
        }
    };
    document("Sign in", &asset_tags(), &body)
}

pub fn error_page(title: &str, detail: &str) -> String {
    let body = html! {
        main.door {
            div.card {
                p.brand { (brand()) }
                h1 { (title) }
                p.callout.bad role="alert" { (crate::widgets::with_code(detail)) }
                p { a href=(links::HOME) { "Go to the cluster" } }
            }
        }
    };
    document(title, &asset_tags(), &body)
}

pub(crate) fn empty(heading: &str, hint: &Markup) -> Markup {
    html! { div.empty { strong { (heading) } p { (hint) } } }
}

/// Renders a table that scrolls sideways if it is too wide. A heading that starts with `>` marks a column of
/// numbers.
pub(crate) fn table(label: &str, headings: &[&str], rows: &Markup) -> Markup {
    html! {
        div.scroll role="region" aria-label=(label) tabindex="0" {
            table {
                thead { tr {
                    @for heading in headings {
                        th.num[heading.starts_with('>')] scope="col" { (heading.trim_start_matches('>')) }
                    }
                } }
                tbody { (rows) }
            }
        }
    }
}
