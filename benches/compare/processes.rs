//! Splits a turn's clients over several processes, which share no queue.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::time::Duration;

use sqlx::Postgres;
use tokio::task::block_in_place;

use crate::database;
use crate::measure::Sample;
use crate::peer::Setting;
use crate::transfers::{CLIENTS, Transfers};

const PROCESSES: usize = 4;

pub async fn turn(transfers: Transfers, peer: Option<Setting>, window: Duration) -> Sample {
    let job = serde_json::to_string(&(transfers, peer, window)).unwrap();
    // One after another, because they warm up on the same rows.
    let mut workers = [(); PROCESSES].map(|()| {
        let mut process = Command::new(std::env::current_exe().unwrap())
            .args(["--worker", &job])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(process.stdout.take().unwrap()).lines();
        assert_eq!(block_in_place(|| lines.next()).unwrap().unwrap(), "ready");
        (process, lines)
    });
    database::reset::<Postgres>().await;
    for (process, _) in &mut workers {
        writeln!(process.stdin.as_mut().unwrap(), "go").unwrap();
    }
    workers.into_iter().fold(Sample::default(), |all, (mut process, mut lines)| {
        let line = block_in_place(|| lines.next()).unwrap().unwrap();
        process.wait().unwrap();
        all.merge(serde_json::from_str(&line).unwrap())
    })
}

pub async fn work(job: &str) {
    let (transfers, peer, window): (Transfers, _, _) = serde_json::from_str(job).unwrap();
    let start_together = async {
        println!("ready");
        std::io::stdin().read_line(&mut String::new()).unwrap();
    };
    let clients = CLIENTS / PROCESSES;
    let sample = transfers.in_this_process::<Postgres>(peer, window, clients, start_together).await;
    println!("{}", serde_json::to_string(&sample).unwrap());
}
