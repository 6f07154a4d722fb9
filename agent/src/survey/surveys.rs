//! The surveys that are under way on this node.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use highwater_common::link::{Caller, FolderAnswer, Inquiry, Question};
use highwater_common::units::Bytes;
use tokio::sync::oneshot;
use uuid::Uuid;

use super::answers::Survey;
use crate::blocking::pool;
use crate::task_user::{TaskUser, acting_as};

/// A survey that has had no inquiry for this long is forgotten.
pub const IDLE_LIFE: Duration = Duration::from_secs(60);
/// The coordinator accepts no more than 64 MiB, which must also hold the mark at an answer's end.
const LARGEST_ANSWER: Bytes = Bytes(Bytes::mib(64).0 - 1);

pub struct Surveys {
    default_user: Option<String>,
    /// The environment of tasks that bring none.
    inherited: Arc<Caller>,
    /// Each survey, with the time of its last inquiry or answer.
    open: Mutex<HashMap<Uuid, (Arc<Survey>, Instant)>>,
}

impl Surveys {
    pub fn new(default_user: Option<String>, inherited: Caller) -> Self {
        Self { default_user, inherited: Arc::new(inherited), open: Mutex::default() }
    }

    fn open(&self) -> MutexGuard<'_, HashMap<Uuid, (Arc<Survey>, Instant)>> {
        self.open.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Works out the answer on another thread, since a file system may keep it waiting for any length of time.
    pub async fn answer(self: Arc<Self>, inquiry: Inquiry) -> FolderAnswer {
        let (sender, answer) = oneshot::channel();
        pool::spawn(move || _ = sender.send(self.answer_here(inquiry)));
        answer.await.unwrap_or_else(|_| Err("the node failed while it looked at the project's files".into()))
    }

    pub(super) fn answer_here(&self, Inquiry { project, question }: Inquiry) -> FolderAnswer {
        let user = project.user.as_deref().or(self.default_user.as_deref());
        let run_as = user.map_or(Ok(None), TaskUser::find).map_err(|error| error.to_string())?;
        let survey = {
            let new =
                || (Arc::new(Survey::new(project.clone(), &self.inherited, run_as.clone())), Instant::now());
            self.open().entry(project.survey).or_insert_with(new).0.clone()
        };
        let is_last = matches!(question, Question::Close | Question::Trace(_));
        let answer = acting_as(run_as.as_ref(), || survey.answer(question));
        if is_last {
            self.open().remove(&project.survey);
        } else if let Some((_, used_at)) = self.open().get_mut(&project.survey) {
            *used_at = Instant::now();
        }
        let bytes = answer.map_err(|error| error.to_string())??;
        match Bytes(bytes.len() as u64) <= LARGEST_ANSWER {
            true => Ok(bytes),
            false => Err(format!(
                "the node's answer about the project is over {LARGEST_ANSWER}. Divide the workflow"
            )),
        }
    }

    /// Forgets each survey that is idle, as when its coordinator has gone.
    pub fn forget_idle(&self) {
        let is_in_use = |survey: &Arc<Survey>| Arc::strong_count(survey) > 1;
        self.open().retain(|_, (survey, used_at)| is_in_use(survey) || used_at.elapsed() < IDLE_LIFE);
    }
}
