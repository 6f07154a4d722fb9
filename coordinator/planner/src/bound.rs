//! A length that no schedule can beat.

use std::cmp::Reverse;

use crate::problem::{Problem, Task, scaled};

/// Returns the largest of several bounds. One is the longest path. The others each look at the tasks from some size up,
/// in one dimension. Those need a least time together, either for the room that they take or because only so many of
/// them fit on a site. The shortest path before any of them, and the shortest after, are added to that time.
pub fn lower_bound(problem: &Problem) -> u64 {
    let fastest = problem.sites.iter().map(|site| site.pace).fold(f64::INFINITY, f64::min);
    let at_best = |task: &Task| if task.age.is_some() { task.length } else { scaled(task.length, fastest) };
    let lengths: Vec<u64> = problem.tasks.iter().map(at_best).collect();
    let (heads, tails) = problem.heads_and_tails(&lengths);
    let mut bound =
        (0..lengths.len()).map(|task| heads[task] + lengths[task] + tails[task]).max().unwrap_or(0);
    for dimension in 0..problem.sites.first().map_or(0, |site| site.capacity.len()) {
        let size = |task: usize| problem.tasks[task].amount[dimension];
        // A running task may be larger than its site has become.
        let counts = |task: &usize| size(*task) > 0 && problem.tasks[*task].age.is_none();
        let mut by_size: Vec<usize> = (0..lengths.len()).filter(counts).collect();
        by_size.sort_unstable_by_key(|task| Reverse(size(*task)));
        // `holds` says how much a capacity can hold. This adds that up over the sites, counting a slow site for less.
        let rate = |holds: &dyn Fn(i64) -> i64| {
            let sites =
                problem.sites.iter().map(|site| holds(site.capacity[dimension]) as f64 * fastest / site.pace);
            sites
                .sum::<f64>()
                .min(problem.bound.as_ref().map_or(f64::INFINITY, |bound| holds(bound[dimension]) as f64))
        };
        let (room, mut places, mut counted_for) = (rate(&|capacity| capacity), 0.0, i64::MAX);
        let (mut area, mut time, mut head, mut tail) = (0.0, 0.0, u64::MAX, u64::MAX);
        for task in by_size {
            area += lengths[task] as f64 * size(task) as f64;
            time += lengths[task] as f64;
            head = head.min(heads[task]);
            tail = tail.min(tails[task]);
            // Counting again for each of many sizes on many sites would take long. The count for a slightly
            // smaller size is no lower, so the bound stays true.
            if size(task) < counted_for {
                counted_for = size(task)
                    - if lengths.len() * problem.sites.len() > 1 << 20 { size(task) / 64 } else { 0 };
                places = rate(&|capacity| capacity / counted_for);
            }
            #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "the cast saturates")]
            let middle = (area / room).max(time / places) as u64;
            bound = bound.max(if places > 0.0 { head + middle + tail } else { 0 });
        }
    }
    bound
}
