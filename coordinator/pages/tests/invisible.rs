//! Characters that could hide in a page, or reorder its text.

use highwater_common::api::{Role, Token};
use highwater_common::units::Time;
use highwater_pages::Viewer;
use highwater_pages::submit::{Form, Verdict, page};

#[test]
fn a_page_shows_an_override_as_an_escape_but_a_form_field_keeps_it() {
    let token = Token {
        name: "ann".into(),
        role: Role::Submit,
        owner: "ann".into(),
        run_as: None,
        node: None,
        created_at: Time::EPOCH,
        revoked_at: None,
    };
    let form = Form { text: "<a\u{202e}b".into(), ..Form::default() };
    let html =
        page(Viewer { token: &token, now: Time::EPOCH }, &form, &Verdict::Refused("c\u{202e}d".into()));
    assert!(!html.contains('\u{202e}'));
    assert!(html.contains(r"c\u202ed") && html.contains("&lt;a&#8238;b</textarea>"), "{html}");
}
