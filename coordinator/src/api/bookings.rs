//! The routes under `/api/v1/bookings`, which reserve capacity in advance.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::{Extension, Json};
use highwater_common::api::{
    BookedPart, Booking, BookingList, BookingRequest, NodeSpec, Plan, PlanRequest, Window,
};
use highwater_common::units::{self, Cpus, Time, duration};
use highwater_common::wording::counted;
use highwater_scheduler::{Conflict, Wanted};
use uuid::Uuid;

use super::problem::Refusal;
use super::{ApiError, App, extract};
use crate::auth::{Identity, Role};

const DAY: u64 = 24 * 3600;
const LONGEST: Duration = Duration::from_secs(90 * DAY);
const FURTHEST: Duration = Duration::from_secs(366 * DAY);
const MOST_BOOKINGS: usize = 1000;
const MOST_NAMED: usize = 3;
/// This is added to a plan's length, since a plan allows no time for starting the run or its tasks.
const SLACK: Duration = Duration::from_secs(2);

/// Rounds up to a whole second. Times are shown in seconds, and a start that was rounded down would not be free
/// yet.
fn rounded_up(time: Time) -> Time {
    Time::EPOCH + Duration::from_secs((time - Time::EPOCH + Duration::from_micros(999_999)).as_secs())
}

fn conflict(conflict: Conflict, wanted: &Wanted, asked: Time, length: Duration) -> ApiError {
    let Conflict { alternatives, free: (memory, cpus), others } = conflict;
    let amount = |memory, cpus| format!("{memory} and {}", counted(cpus, "cpu"));
    let (free, length) = (amount(memory, cpus), duration::human(length));
    let mut detail = match wanted {
        Wanted::Anywhere(memory, cpus) => format!("there is no room for {} then.", amount(*memory, *cpus)),
        Wanted::Exactly(_) => {
            format!("the plan needs {length}, and there is no room for it by the deadline.")
        }
    };
    detail += &format!(" All nodes together have {free} free throughout.");
    if matches!(wanted, Wanted::Anywhere(own, count) if *own <= memory && *count <= cpus) {
        detail += " No one node has it, and it is split only by whole cpus, each with the same memory.";
    }
    for Booking { id, owner, window: Window { start, end }, .. } in others.iter().take(MOST_NAMED) {
        detail += &format!(" {owner} has the booking {id} from {start:.0} to {end:.0}.");
    }
    let start =
        |it: &Window| format!("{:.0}", if it.start > asked { rounded_up(it.start) } else { it.start });
    let starts: Vec<String> = alternatives.iter().map(start).collect();
    if starts.is_empty() {
        detail += " No other time is known to be free. Book less, or see `highwater nodes`";
    } else {
        detail += &format!(" It would fit from {}", starts.join(", or from "));
    }
    ApiError::conflict(detail).with_alternatives(alternatives)
}

/// Returns the capacity that `load` leaves free on the node throughout `window`, if any. The times in `load` count
/// from `now`.
fn free_capacity(mut node: NodeSpec, load: &[Booking], now: Time, window: Window) -> Option<NodeSpec> {
    let (from, until) = (Time::EPOCH + (window.start - now), Time::EPOCH + (window.end - now));
    let overlapping = load.iter().filter(|it| it.window.start < until && from < it.window.end);
    let parts: Vec<(Window, &BookedPart)> = overlapping
        .filter_map(|it| Some((it.window, it.parts.iter().find(|part| part.node == node.name)?)))
        .collect();
    let whole = node.clone();
    // The load rises only when a booking starts, so only those times need checking.
    for time in parts.iter().map(|(window, _)| window.start.max(from)).collect::<BTreeSet<_>>() {
        let open = parts.iter().filter(|(it, _)| (it.start..it.end).contains(&time)).map(|(_, part)| part);
        let memory = open.clone().fold(whole.memory_bytes, |left, part| left - part.memory_bytes);
        let cpus = open.clone().fold(whole.cpus, |left, part| left - part.cpus);
        (node.memory_bytes, node.cpus) = (node.memory_bytes.min(memory), node.cpus.min(cpus));
        for (name, left) in &mut node.resources {
            let taken: u64 = open.clone().filter_map(|part| part.resources.get(name)).sum();
            *left = whole.resources[name].saturating_sub(taken).min(*left);
        }
    }
    Some(node).filter(|node| node.memory_bytes > units::Bytes::ZERO && node.cpus > Cpus::ZERO)
}

/// Returns true if `plan` gives a task less than it would get on idle nodes. A task that is sized by its node takes
/// whatever a smaller node has, which may be too little.
fn starves_a_task(plan: &Plan, nodes: &[NodeSpec], idle_plan: &Plan) -> bool {
    plan.tasks.iter().any(|(name, task)| {
        idle_plan.tasks.get(name).is_some_and(|full| task.memory_bytes < full.memory_bytes)
            || nodes.iter().any(|node| node.name == task.node && node.cpus < task.cpus)
    })
}

impl App {
    async fn book(
        &self,
        owner: String,
        wanted: Wanted,
        starts: Window,
        length: Duration,
    ) -> Result<Booking, ApiError> {
        if length < Duration::from_secs(1) || length > LONGEST || starts.start > self.clock.now() + FURTHEST {
            return Err(ApiError::bad_request(
                "a booking lasts from 1 s to 90 days, and starts within a year",
            ));
        }
        let booked = self.core.ask(move |core, now| {
            if core.scheduler.view().bookings().len() >= MOST_BOOKINGS {
                return Err(ApiError::conflict(format!(
                    "there are {MOST_BOOKINGS} bookings already. Cancel some"
                )));
            }
            let mut ids = std::iter::repeat_with(|| format!("{:08x}", Uuid::new_v4().as_fields().0));
            let id = ids.find(|id| core.scheduler.view().booking(id).is_none()).unwrap_or_default();
            core.scheduler
                .book(now, (id, owner), &wanted, starts, length)
                .map_err(|it| conflict(it, &wanted, starts.start, length))
        });
        booked.await?
    }

    async fn book_plan(
        &self,
        owner: &str,
        plan: &Plan,
        parts: Vec<BookedPart>,
        within: Window,
    ) -> Result<Booking, ApiError> {
        let length = duration::from_seconds(plan.finish_s.max(plan.makespan_s)).saturating_add(SLACK);
        let (start, deadline) = (within.start.max(self.clock.now()), within.end);
        if start + length > deadline {
            return Err(ApiError::conflict(format!(
                "the plan needs {}, so it cannot end by {deadline:.0}. The earliest is {:.0}",
                duration::human(length),
                start + length
            )));
        }
        self.book(owner.into(), Wanted::Exactly(parts), Window { start, end: deadline - length }, length)
            .await
    }

    /// Books the workflow's plan for idle nodes. If that conflicts, books a plan for the capacity that others leave
    /// free.
    async fn book_workflow(
        &self,
        owner: &str,
        request: PlanRequest,
        within: Window,
    ) -> Result<Booking, ApiError> {
        let request = PlanRequest { nodes: None, node_memory_bytes: None, ..request };
        let (idle_plan, parts) = self.plan(owner.into(), request.clone(), true).await?;
        let conflict = match self.book_plan(owner, &idle_plan, parts, within).await {
            Ok(booking) => return Ok(booking),
            Err(conflict) => conflict,
        };
        let (now, whole, load) = (self.core)
            .ask(|core, now| {
                (now, core.scheduler.view().nodes_in_service(), core.scheduler.view().load(now, None))
            })
            .await?;
        let left = move |_: &_| {
            let left: Vec<_> =
                whole.iter().filter_map(|node| free_capacity(node.clone(), &load, now, within)).collect();
            Ok(Some(left).filter(|left| *left != whole))
        };
        let Some(nodes) = self.blocking(left).await? else { return Err(conflict) };
        match self.plan(owner.into(), PlanRequest { nodes: Some(nodes.clone()), ..request }, true).await {
            Ok((plan, parts)) if !starves_a_task(&plan, &nodes, &idle_plan) => {
                self.book_plan(owner, &plan, parts, within).await.or(Err(conflict))
            }
            _ => Err(conflict),
        }
    }

    pub(super) async fn booking(&self, id: String) -> Result<Booking, ApiError> {
        let missing = ApiError::not_found(format!(
            "there is no booking {id}, or it has ended. `highwater book` lists them"
        ));
        self.core.ask(move |core, _| core.scheduler.view().booking(&id)).await?.ok_or(missing)
    }

    /// Returns the booking if the caller may use or cancel it.
    pub(super) async fn own_booking(&self, caller: &Identity, id: String) -> Result<Booking, ApiError> {
        let booking = self.booking(id).await?;
        if caller.role != Role::Admin && caller.owner != booking.owner {
            return Err(ApiError::forbidden(format!("the booking {} is {}'s", booking.id, booking.owner)));
        }
        Ok(booking)
    }
}

/// The bookings that have not ended.
#[utoipa::path(get, path = "/api/v1/bookings", operation_id = "list_bookings",
    responses((status = 200, description = "The bookings", body = BookingList), Refusal))]
pub async fn list(State(app): State<Arc<App>>) -> Result<Json<BookingList>, ApiError> {
    Ok(Json(BookingList { bookings: app.core.ask(|core, _| core.scheduler.view().bookings()).await? }))
}

/// Books capacity in advance. A conflict gives 409, with the nearest free windows in `alternatives`.
#[utoipa::path(post, path = "/api/v1/bookings", operation_id = "book", request_body = BookingRequest,
    responses((status = 201, description = "The booking, which is on disk", body = Booking), Refusal))]
pub async fn create(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Identity>,
    body: Bytes,
) -> Result<(StatusCode, Json<Booking>), ApiError> {
    app.require_writable()?;
    let booking = match app.blocking(move |_| extract::json(&body)).await? {
        BookingRequest::Capacity { memory_bytes, cpus, starts_at: start, duration_s } => {
            if memory_bytes == units::Bytes::ZERO || cpus == Cpus::ZERO {
                return Err(ApiError::bad_request("a booking's memory and cpus must be above zero"));
            }
            let now = app.clock.now();
            let start = start.unwrap_or(now);
            if start + Duration::from_secs(60) < now {
                return Err(ApiError::bad_request(format!("{start:.0} is past. It is now {now:.0}")));
            }
            let (wanted, length) = (Wanted::Anywhere(memory_bytes, cpus), duration::from_seconds(duration_s));
            app.book(caller.owner, wanted, Window { start, end: start }, length).await?
        }
        BookingRequest::Workflow { plan, not_before, deadline } => {
            let within = Window { start: not_before.unwrap_or_default(), end: deadline };
            app.book_workflow(&caller.owner, *plan, within).await?
        }
    };
    app.core.synced().await?;
    Ok((StatusCode::CREATED, Json(booking)))
}

/// Cancels a booking. Its runs go on like any others.
#[utoipa::path(delete, path = "/api/v1/bookings/{id}", operation_id = "cancel_booking",
    params(("id" = String, Path, description = "The booking's id")),
    responses((status = 200, description = "The booking as it was", body = Booking), Refusal))]
pub async fn cancel(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Identity>,
    Path(id): Path<String>,
) -> Result<Json<Booking>, ApiError> {
    app.require_writable()?;
    let booking = app.own_booking(&caller, id.clone()).await?;
    app.core.change(move |core, _| core.scheduler.remove_booking(&id)).await?;
    Ok(Json(booking))
}
