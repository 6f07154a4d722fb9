//! `highwater book` makes, lists and cancels bookings of memory and cpus.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use clap::Args;
use highwater_common::api::{Booking, BookingList, BookingRequest};
use highwater_common::units::{Bytes, Cpus, Time, duration};
use highwater_common::workflow::Policy;
use jiff::civil::{DateTime, Time as Clock};
use jiff::{Timestamp, Zoned};

use crate::args::{BoundArgs, ClientArgs, FileArgs, QueueArgs, RunArgs, assignment};
use crate::client::Client;
use crate::failure::Failure;
use crate::print;

#[derive(Args)]
#[command(
    after_help = "With no arguments it lists the bookings. A TIME is 2026-03-01T08:00:00Z; or in this machine's zone \
    '2026-03-01 08:00', or 08:00 for the next such time; or +2h from now."
)]
pub struct Arguments {
    /// Book what this workflow's plan needs
    #[arg(requires = "by")]
    file: Option<PathBuf>,
    /// The workflow's deadline
    #[arg(long, value_name = "TIME", value_parser = parse_time, requires = "file")]
    by: Option<Time>,
    /// When it starts; for a workflow, the earliest [default: now]
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    at: Option<Time>,
    /// How long it lasts
    #[arg(long = "for", value_name = "DURATION", value_parser = duration::parse, requires = "memory", conflicts_with = "file")]
    length: Option<Duration>,
    /// The memory to book; for a workflow, the most
    #[arg(long, value_name = "SIZE")]
    memory: Option<Bytes>,
    /// The cpus to book [default: 1]; for a workflow, the most
    #[arg(long, value_name = "N")]
    cpus: Option<Cpus>,
    /// Sets one of the workflow's params
    #[arg(long, value_name = "NAME=VALUE", value_parser = assignment, requires = "file")]
    set: Vec<(String, String)>,
    /// Where the workflow's tasks will run [default: the file's folder]
    #[arg(long, value_name = "DIR", requires = "file")]
    workdir: Option<PathBuf>,
    /// The workflow's policy
    #[arg(long, requires = "file")]
    policy: Option<Policy>,
    /// The chance that the window is long enough for the workflow
    #[arg(long, value_name = "PERCENT", value_parser = super::plan::chance, default_value = "90%")]
    confidence: f64,
    /// Cancel this booking
    #[arg(long, value_name = "ID", conflicts_with_all = ["file", "at", "memory", "cpus"])]
    cancel: Option<String>,
    #[command(flatten)]
    client: ClientArgs,
}

fn parse_time(text: &str) -> Result<Time, String> {
    let (text, now) = (text.trim(), Zoned::now());
    if let Some(wait) = text.strip_prefix('+') {
        return Ok(Time::from(SystemTime::now()) + duration::parse(wait).map_err(|error| error.to_string())?);
    }
    // A time must have a colon, because jiff would read a date alone as its midnight, and 0800 as a time.
    let today = text.parse::<Clock>().ok().and_then(|clock| now.with().time(clock).build().ok());
    let next = today.and_then(|time| if time < now { time.tomorrow().ok() } else { Some(time) });
    let local = text.parse::<DateTime>().ok().and_then(|time| time.to_zoned(now.time_zone().clone()).ok());
    match text.parse::<Timestamp>().ok().or(local.or(next).map(|time| time.timestamp())) {
        Some(time) if text.contains(':') => Ok(SystemTime::from(time).into()),
        _ => Err("write a time like 08:00, '2026-03-01 08:00', 2026-03-01T08:00:00Z or +2h".into()),
    }
}

pub async fn execute(arguments: Arguments) -> Result<ExitCode, Failure> {
    let Arguments {
        file,
        by,
        at,
        length,
        memory,
        cpus,
        set,
        workdir,
        policy,
        confidence,
        cancel,
        client: options,
    } = arguments;
    let mut workflow = None;
    let request = match (file.zip(by), length.zip(memory)) {
        (Some((file, deadline)), _) => {
            let (file, bounds) = (FileArgs { file, set, workdir }, BoundArgs { memory, cpus });
            let run = RunArgs { file, bounds, policy, queueing: QueueArgs::default() };
            let file = run.read()?;
            let plan = Box::new(super::plan::request(&run, &file, confidence)?.0);
            workflow = Some(file.workflow);
            Some(BookingRequest::Workflow { plan, not_before: at, deadline })
        }
        (None, Some((length, memory_bytes))) => Some(BookingRequest::Capacity {
            memory_bytes,
            cpus: cpus.unwrap_or(Cpus::ONE),
            starts_at: at,
            duration_s: length.as_secs_f64(),
        }),
        (None, None) if at.is_none() && memory.is_none() && cpus.is_none() => None,
        (None, None) => return Err(Failure::bad_input("give --memory and --for, or a workflow and --by")),
    };
    let mut client = match &workflow {
        Some(workflow) => Client::connect_to_run(&options.target, false, workflow)?,
        None => Client::connect(&options.target)?,
    };
    if let Some(request) = request {
        let booking: Booking = client.post(&["bookings"], &request).await?;
        options.show(&booking, |booking| {
            table(std::slice::from_ref(booking));
            print::note(format_args!("Use it with: highwater run FILE --booking {}", booking.id));
        });
    } else if let Some(id) = cancel {
        let booking: Booking = client.delete(&["bookings", &id]).await?;
        options
            .show(&booking, |booking| print::line(format_args!("The booking {} is cancelled.", booking.id)));
    } else {
        options.show(&client.get::<BookingList>(&["bookings"], &[]).await?, |list| table(&list.bookings));
    }
    Ok(ExitCode::SUCCESS)
}

fn table(bookings: &[Booking]) {
    if bookings.is_empty() {
        return print::line("Nothing is booked.");
    }
    let row = |booking: &Booking| {
        let nodes: Vec<&str> = booking.parts.iter().map(|part| part.node.as_str()).collect();
        [
            booking.id.clone(),
            booking.owner.clone(),
            format!("{:.0}", booking.window.start),
            duration::human(booking.window.end - booking.window.start),
            booking.parts.iter().map(|part| part.memory_bytes).sum::<Bytes>().to_string(),
            booking.parts.iter().fold(Cpus::ZERO, |sum, part| sum + part.cpus).to_string(),
            nodes.join(" "),
        ]
    };
    print::table(["BOOKING", "OWNER", "FROM", ">FOR", ">MEMORY", ">CPUS", "NODES"], bookings.iter().map(row));
}
