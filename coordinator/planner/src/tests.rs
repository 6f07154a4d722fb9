//! Random problems, checked millisecond by millisecond with no code of the planner's.

use fastrand::Rng;

use crate::*;

fn random_problem(random: &mut Rng) -> Problem {
    let site = |_| Site {
        capacity: vec![random.i64(8..16), random.i64(2..5)],
        pace: [1.0, 1.0, 2.0][random.usize(..3)],
        busy: (0..random.usize(..2))
            .map(|_| (random.u64(..9), random.u64(9..20), vec![random.i64(..8).max(0), 1]))
            .collect(),
    };
    let sites: Vec<Site> = (0..3).map(site).collect();
    let task = |index| Task {
        length: random.u64(1..12),
        doubt: 0.3,
        amount: vec![random.i64(1..=8), random.i64(0..=2)],
        parents: (0..index).filter(|_| random.u8(..8) == 0).collect(),
        site_list: random.usize(..3),
        ..Task::default()
    };
    let tasks = (0..14).map(task).collect();
    Problem {
        tasks,
        sites,
        site_lists: vec![vec![0, 1, 2], vec![0, 1], vec![2]],
        bound: random.bool().then(|| vec![14, 99]),
    }
}

fn assert_feasible(problem: &Problem, schedule: &Schedule) {
    let placed = || problem.tasks.iter().zip(&schedule.0);
    for (task, slot) in placed() {
        assert!(task.parents.iter().all(|parent| schedule.0[*parent].end <= slot.start));
        assert!(problem.site_lists[task.site_list].contains(&slot.site));
        assert_eq!((slot.end - slot.start) as f64, task.length as f64 * problem.sites[slot.site].pace);
    }
    for (time, dimension) in (0..schedule.end()).flat_map(|time| [(time, 0), (time, 1)]) {
        let taken = |on: &dyn Fn(usize) -> bool| -> i64 {
            let running =
                placed().filter(|(_, slot)| on(slot.site) && (slot.start..slot.end).contains(&time));
            running.map(|(task, _)| task.amount[dimension]).sum()
        };
        for (index, site) in problem.sites.iter().enumerate() {
            let busy: i64 =
                site.busy.iter().filter(|it| (it.0..it.1).contains(&time)).map(|it| it.2[dimension]).sum();
            assert!(taken(&|site| site == index) + busy <= site.capacity[dimension]);
        }
        assert!(problem.bound.as_ref().is_none_or(|bound| taken(&|_| true) <= bound[dimension]));
    }
}

#[test]
fn a_search_is_feasible_repeatable_above_its_bound_and_mostly_better_than_the_first_order() {
    let mut improved = 0;
    for seed in 0..150 {
        let problem = random_problem(&mut Rng::with_seed(seed));
        let (first, found) = (follow(&problem), search(&problem, 60_000));
        [&first, &found].into_iter().for_each(|schedule| assert_feasible(&problem, schedule));
        assert!(lower_bound(&problem) <= found.end(), "seed {seed}");
        assert_eq!(search(&problem, 60_000), found);
        improved += usize::from(found.end() < first.end());
    }
    assert!(improved > 100, "{improved}");
}

fn on_one_site(capacity: i64, tasks: &[(u64, i64)]) -> Problem {
    let tasks =
        tasks.iter().map(|(length, size)| Task { length: *length, amount: vec![*size], ..Task::default() });
    let site = Site { capacity: vec![capacity], pace: 1.0, busy: Vec::new() };
    Problem { tasks: tasks.collect(), sites: vec![site], site_lists: vec![vec![0]], bound: None }
}

#[test]
fn the_bound_knows_that_two_large_tasks_cannot_share_a_site() {
    assert_eq!(lower_bound(&on_one_site(100, &[(10, 51), (10, 51), (10, 51), (10, 1)])), 30);
}

#[test]
fn a_running_task_stays_where_it_is_even_past_the_capacity() {
    let mut problem = on_one_site(100, &[(10, 150), (5, 1)]);
    (problem.tasks[0].age, problem.tasks[0].site) = (Some(3), Some(0));
    assert_eq!(search(&problem, 9000).0.iter().map(|slot| slot.start).collect::<Vec<_>>(), [0, 10]);
}

#[test]
fn the_ends_of_one_task_spread_as_its_doubt_says() {
    let mut problem = on_one_site(1, &[(10_000, 1)]);
    problem.tasks[0].doubt = 0.3;
    let ends = possible_ends(&problem, &follow(&problem), u64::MAX);
    assert!((13_300..14_600).contains(&ends[ends.len() * 9 / 10]), "{ends:?}");
}
