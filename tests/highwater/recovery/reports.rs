//! Reports that a working agent never sends, from a fake agent that runs nothing.

use serde_json::{Value, json};

use crate::harness::*;

crate::trials! {
    [Nothing] => [a_node_whose_clock_jumps_an_hour_stays_up_and_gives_no_impossible_times],
}

struct FakeAgent<'a> {
    cluster: &'a Cluster<'a>,
    bearer: String,
    sequence: u64,
}

impl FakeAgent<'_> {
    fn report(&mut self, ended: &[Value]) -> Value {
        self.sequence += 1;
        let id = "00000000-0000-0000-0000-000000000001";
        let report = json!({
            "node": "n1", "agent": id, "launcher": id, "stamp": { "epoch": 1, "sequence": self.sequence },
            "offer": { "memory": 1 << 30, "cpus": 1, "resources": {}, "enforcement": "watchdog" },
            "running": [], "ended": ended, "probed": [], "leaving": false,
            "revision": highwater_common::link::REVISION,
        });
        let (route, headers) = ("/api/v1/agent/exchange", [("Authorization", self.bearer.as_str())]);
        let (status, orders) = self.cluster.coordinator.request("POST", route, &headers, &report.to_string());
        assert_eq!(status, 200, "{orders}");
        orders
    }
}

fn a_node_whose_clock_jumps_an_hour_stays_up_and_gives_no_impossible_times(machine: &mut Machine) {
    let (cluster, machine) = Cluster::start(machine, 0, &[]);
    let bearer = format!("Bearer {}", machine.read("coordinator/agent.token").trim());
    let mut node = FakeAgent { cluster: &cluster, bearer, sequence: 0 };
    for seconds in [3600, -3600] {
        let id = machine.start("tasks: { t: { run: 'true' } }");
        let attempt =
            eventually_some("it is given the task", || node.report(&[])["start"][0].get("attempt").cloned());
        let result = json!({
            "outcome": "succeeded", "exit_code": 0, "reserved": 1 << 20, "duration": seconds,
            "co_running": 0, "outputs": [], "log_length": 0,
        });
        node.report(&[json!({ "attempt": attempt, "end": { "ran": result } })]);
        let (run, seen) = (machine.await_run(&id), cluster.node("n1"));
        assert_state(&seen, "up");
        let attempt = last(&run["tasks"]["t"]);
        let times = [&attempt["started_at"], &attempt["ended_at"], &seen["heard_at"]].map(text);
        assert!(times.is_sorted(), "{times:?}");
    }
}
