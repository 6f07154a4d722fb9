//! `highwater history [KIND]` lists the kinds, or shows one.

use highwater_common::api::{KindHistory, KindPage};

use crate::args::ClientArgs;
use crate::client::Client;
use crate::failure::Failure;
use crate::print;

pub async fn execute(kind: Option<String>, options: &ClientArgs) -> Result<(), Failure> {
    let mut client = Client::connect(&options.target)?;
    if let Some(kind) = kind {
        let history: KindHistory = client.get(&["kinds", &kind], &[]).await?;
        options.show(&history, print::history::one);
        return Ok(());
    }
    let mut all = KindPage { kinds: Vec::new(), next: Some(String::new()) };
    while let Some(after) = all.next.take() {
        let page: KindPage = client.get(&["kinds"], &[("after", after), ("limit", "1000".into())]).await?;
        all.kinds.extend(page.kinds);
        all.next = page.next;
    }
    options.show(&all, |all| print::history::list(&all.kinds));
    Ok(())
}
