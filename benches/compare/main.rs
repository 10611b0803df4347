//! This crate beside its peers. Run it with `scripts/bench`; `docs/performance.md` has the method.

mod contention;
mod database;
mod distance;
#[cfg(all(feature = "tokio-postgres", feature = "sea-orm"))]
mod drivers;
#[cfg(feature = "tokio-postgres")]
mod features;
mod groups;
mod layer;
mod ledger;
mod measure;
mod peer;
mod processes;
mod recovery;
mod relay;
mod report;
mod service;
mod targets;
mod throughput;
mod transfers;
mod tuning;

use clap::error::ErrorKind;
use clap::{Command, arg, value_parser};
use report::Report;

#[tokio::main]
async fn main() {
    let mut command = Command::new("compare")
        .arg(
            arg!([NAME]... "Run only these: a group, a key, or the start of several groups' names"),
        )
        .arg(arg!(--all "Run the further groups too, and report every key"))
        .arg(arg!(--list "Name the groups"))
        .arg(arg!(--json "End with one object of the ratios"))
        .arg(
            arg!(--rounds <N> "Turns for each side")
                .value_parser(value_parser!(u8).range(1..))
                .default_value("3"),
        )
        .arg(arg!(--worker <JOB>).hide(true))
        .arg(arg!(--bench).hide(true));
    let arguments = command.get_matches_mut();
    if let Some(job) = arguments.get_one::<String>("worker") {
        return processes::work(job).await;
    }
    let groups = groups::all();
    if arguments.get_flag("list") {
        for group in &groups {
            println!("{}{}", group.name, if group.is_headline { " (default)" } else { "" });
        }
        return;
    }

    let names: Vec<&String> = arguments.get_many("NAME").into_iter().flatten().collect();
    if let Some(name) = names.iter().find(|name| groups::named(&groups, name).is_empty()) {
        command.error(ErrorKind::InvalidValue, format!("no group has {name}; try --list")).exit();
    }
    let all = arguments.get_flag("all");
    let mut report = Report::new(*arguments.get_one("rounds").unwrap());
    for group in &groups {
        let asking: Vec<_> = names
            .iter()
            .filter(|name| groups::named(&groups, name).contains(&&*group.name))
            .collect();
        if !asking.is_empty() || names.is_empty() && (all || group.is_headline) {
            let is_further_key =
                |name: &str| name.len() > group.name.len() && targets::target(name).is_none();
            report.wants_every_key =
                all || !group.is_headline || asking.iter().any(|name| is_further_key(name));
            (group.run)(&report).await;
        }
    }
    if arguments.get_flag("json") {
        println!("{}", report.json());
    }
}
