//! Prints the progress and the result of `highwater tune`.

use highwater_common::api::{Run, RunState};
use highwater_common::units::Bytes;
use highwater_common::wording::counted;
use indexmap::IndexMap;
use indicatif::{ProgressBar, ProgressStyle};
use serde::{Serialize, Serializer};

use super::{elapsed, harmless, line, note, runs, seconds, table};

const PLOT_COLUMNS: usize = 56;
const PLOT_ROWS: usize = 10;

/// A setting of the tuned parameters, with its name.
#[derive(Clone, Default, Serialize)]
pub struct Named {
    /// Such as `level=6,threads=2`.
    pub name: String,
    pub setting: IndexMap<String, String>,
}

/// A setting that has succeeded.
#[derive(Clone, Serialize)]
pub struct Measured {
    #[serde(flatten)]
    pub named: Named,
    pub duration_s: f64,
    pub peak_bytes: Bytes,
    pub from_history: bool,
}

#[derive(Serialize)]
pub struct Failed {
    #[serde(flatten)]
    pub named: Named,
    pub reason: String,
    #[serde(serialize_with = "id_of")]
    pub run: Run,
}

fn id_of<S: Serializer>(run: &Run, serializer: S) -> Result<S::Ok, S::Error> {
    run.id.serialize(serializer)
}

/// Why the search ended.
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    /// No setting is left.
    Exhausted,
    Runs,
    Time,
    Cancelled,
}

#[derive(Serialize)]
pub struct Findings {
    pub task: String,
    /// The number of settings in the grid.
    pub settings: u64,
    /// The number of settings that this search ran.
    pub runs: u64,
    pub ending: Ending,
    /// The Pareto front of time against memory, fastest first.
    pub front: Vec<Measured>,
    /// The name of the setting that a run with the same bounds takes.
    pub choice: Option<String>,
    pub measured: Vec<Measured>,
    pub failed: Vec<Failed>,
}

/// Shows the running setting as one line on a terminal. Elsewhere it prints only notices.
pub struct Status {
    line: ProgressBar,
    notices: Vec<String>,
}

impl Status {
    pub fn new(label: &str) -> Self {
        let style = ProgressStyle::with_template("{prefix}  {wide_msg}")
            .unwrap_or_else(|_| ProgressStyle::default_spinner());
        let line = ProgressBar::no_length().with_style(style).with_prefix(label.to_owned());
        line.tick();
        Self { line, notices: Vec::new() }
    }

    pub fn say(&self, text: &str) {
        self.line.suspend(|| note(text));
    }

    pub fn update(&mut self, run: &Run) {
        for notice in run.notices.iter().filter(|notice| !self.notices.contains(notice)) {
            self.say(&format!("Note: {notice}"));
        }
        self.notices.clone_from(&run.notices);
        self.line.set_message(match run.started_at.filter(|_| run.state == RunState::Running) {
            Some(start) => format!("{}, {} used", elapsed(start, None), run.used_bytes),
            None => "queued".into(),
        });
    }
}

impl Drop for Status {
    fn drop(&mut self) {
        self.line.finish_and_clear();
    }
}

impl Measured {
    pub fn figures(&self) -> String {
        format!("{}, peak {}", seconds(self.duration_s), self.peak_bytes)
    }
}

impl Findings {
    pub fn print(&self) {
        if !self.front.is_empty() {
            let row = |(point, mark): (&Measured, char)| {
                let origin = if point.from_history { "from history" } else { "" };
                [
                    mark.into(),
                    point.named.name.clone(),
                    seconds(point.duration_s),
                    point.peak_bytes.to_string(),
                    origin.into(),
                ]
            };
            table(["", "SETTING", ">TIME", ">PEAK", ""], self.front.iter().zip(marks()).map(row));
            line("");
        }
        if self.front.is_empty()
            && let Some(Failed { run, .. }) = self.failed.last()
            && let Some((_, task)) = run.tasks.as_ref().and_then(|tasks| tasks.last())
        {
            runs::failure(run, task);
        }
        if self.measured.len() > 1 {
            line(plot(&self.measured, &self.front));
        }
        line(self.headline());
        if let Some(choice) = &self.choice {
            line(format_args!(
                "Later runs with these bounds take {}: the fastest that fits, or else the smallest.",
                harmless(choice)
            ));
        }
    }

    fn headline(&self) -> String {
        let known = self.measured.iter().filter(|point| point.from_history).count();
        let parts = [(self.failed.len(), "failed"), (known, "more from history")];
        let parts =
            parts.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!(", {count} {what}"));
        let ending = match self.ending {
            Ending::Exhausted => "None is left to try.",
            Ending::Runs => "Tune again to search on.",
            Ending::Time => "The time is up. Tune again to search on.",
            Ending::Cancelled => "The search was cancelled. Tune again to search on.",
        };
        let settings = counted(self.settings, "setting");
        format!("Ran {} of {settings}{}. {ending}", self.runs, parts.collect::<String>())
    }
}

fn marks() -> impl Iterator<Item = char> {
    ('a'..='z').chain(std::iter::repeat('*'))
}

/// A logarithmic axis from the least value to the most.
struct Axis {
    least: f64,
    most: f64,
    cells: usize,
}

impl Axis {
    fn over(values: impl Iterator<Item = f64> + Clone, cells: usize) -> Self {
        Self { least: values.clone().fold(f64::MAX, f64::min), most: values.fold(0.0, f64::max), cells }
    }

    #[expect(
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "NaN, of a lone value, gives 0"
    )]
    fn cell(&self, value: f64) -> usize {
        let share = (value / self.least).ln() / (self.most / self.least).ln();
        (share * (self.cells - 1) as f64).round() as usize
    }
}

/// Plots time upwards against memory to the right. The front is drawn as letters, and the other settings as dots.
fn plot(measured: &[Measured], front: &[Measured]) -> String {
    let time = Axis::over(measured.iter().map(|point| point.duration_s), PLOT_ROWS);
    let memory = Axis::over(measured.iter().map(|point| point.peak_bytes.as_f64()), PLOT_COLUMNS);
    let mut cells = [[' '; PLOT_COLUMNS]; PLOT_ROWS];
    for (point, mark) in front.iter().zip(marks()).chain(measured.iter().map(|point| (point, '·'))) {
        let cell = &mut cells[time.cell(point.duration_s)][memory.cell(point.peak_bytes.as_f64())];
        if *cell == ' ' {
            *cell = mark;
        }
    }
    let mut text = String::new();
    for (row, cells) in cells.iter().enumerate().rev() {
        let label = match row {
            0 => seconds(time.least),
            row if row == PLOT_ROWS - 1 => seconds(time.most),
            _ => String::new(),
        };
        text += &format!("{label:>7} │{}\n", String::from_iter(cells).trim_end());
    }
    let [least, most] = [memory.least, memory.most].map(Bytes::from_f64);
    let (rule, between) = ("─".repeat(PLOT_COLUMNS), PLOT_COLUMNS - 20);
    text + &format!(
        "{:7} └{rule}\n{:9}{least:<10}{:^between$}{most:>10}\n",
        "", "", "(both axes are logarithmic)"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn point(duration_s: f64, mebibytes: u64) -> Measured {
        Measured {
            named: Named::default(),
            duration_s,
            peak_bytes: Bytes::mib(mebibytes),
            from_history: false,
        }
    }

    /// Each mark with its line and its column.
    fn marks_in(plot: &str) -> Vec<(char, usize, usize)> {
        let rows = plot.lines().filter_map(|line| Some(line.split_once('│')?.1)).enumerate();
        let cells =
            rows.flat_map(|(row, cells)| cells.chars().zip(0..).map(move |(mark, at)| (mark, row, at)));
        cells.filter(|(mark, ..)| *mark != ' ').collect()
    }

    #[test]
    fn equal_ratios_are_equal_distances_and_the_front_hides_other_settings() {
        let points = [point(1.0, 32), point(8.0, 1), point(2.0, 16), point(1.01, 32)];
        let plot = plot(&points, &points[..2]);
        assert_eq!(marks_in(&plot), [('b', 0, 0), ('·', 6, 44), ('a', 9, 55)], "{plot}");
    }

    #[test]
    fn settings_that_cost_the_same_or_nothing_are_plotted() {
        for points in [[point(1.0, 1), point(1.0, 1)], [point(0.0, 0), point(1.0, 1)]] {
            assert!(marks_in(&plot(&points, &points[..1])).contains(&('a', 9, 0)));
        }
    }
}
