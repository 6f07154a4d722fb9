//! `highwater tokens` lists, creates and revokes tokens.

use std::process::ExitCode;

use clap::{Args, Subcommand};
use highwater_common::api::{NewToken, Role, Token, TokenList, TokenRequest};

use crate::args::{ClientArgs, global_flags};
use crate::client::Client;
use crate::failure::Failure;
use crate::print::{self, ago, or_dash};

#[derive(Args)]
#[command(disable_help_subcommand = true, mut_args(global_flags))]
pub struct Arguments {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    client: ClientArgs,
}

#[derive(Subcommand)]
enum Action {
    /// List the tokens, which is the default
    List,
    /// Make a token and print it, this once
    Create {
        /// The name that it is listed and revoked by
        name: String,
        /// read, submit, admin or agent
        #[arg(long)]
        role: Role,
        /// Whose its runs and default kinds are [default: its name]
        #[arg(long, value_name = "NAME")]
        owner: Option<String>,
        /// The user that its tasks run as on the nodes [default: each agent's --run-as]
        #[arg(long, value_name = "USER")]
        run_as: Option<String>,
        /// The one node that an agent's token is for [default: its name]
        #[arg(long, value_name = "NAME")]
        node: Option<String>,
        /// Make an agent's token for any node without one of its own
        #[arg(long)]
        any_node: bool,
        /// Revoke the token that has this name, if there is one
        #[arg(long)]
        replace: bool,
    },
    /// Revoke a token for good. Its runs go on
    Revoke {
        /// The token's name
        name: String,
    },
}

pub async fn execute(Arguments { action, client: options }: Arguments) -> Result<ExitCode, Failure> {
    let mut client = Client::connect(&options.target)?;
    match action.unwrap_or(Action::List) {
        Action::List => {
            let list: TokenList = client.get(&["tokens"], &[]).await?;
            options.show(&list, |list| table(&list.tokens));
        }
        Action::Create { name, role, owner, run_as, node, any_node, replace } => {
            let node = node.as_deref().map(Into::into);
            let request = TokenRequest { name, role, owner, run_as, node, any_node, replace };
            let made: NewToken = client.post(&["tokens"], &request).await?;
            options.show(&made, |made| print::line(&made.token));
        }
        Action::Revoke { name } => {
            let token: Token = client.delete(&["tokens", &name]).await?;
            options.show(&token, |token| print::line(format_args!("The token {} is revoked.", token.name)));
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn table(tokens: &[Token]) {
    let row = |token: &Token| {
        let any = (token.role == Role::Agent).then(|| "any".into());
        [
            token.name.clone(),
            token.role.to_string(),
            token.owner.clone(),
            or_dash(token.run_as.as_ref()),
            or_dash(token.node.as_ref().map(ToString::to_string).or(any)),
            ago(token.created_at),
            or_dash(token.revoked_at.map(ago)),
        ]
    };
    print::table(
        ["TOKEN", "ROLE", "OWNER", "RUNS AS", "NODE", ">CREATED", ">REVOKED"],
        tokens.iter().map(row),
    );
}
