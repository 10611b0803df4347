//! Follows a properties file.
//!
//! It compares contents, not timestamps, which miss a quick second edit and a restored copy.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use tokio::runtime;
use tokio::sync::oneshot;

use super::{Settings, file};
use crate::rules::ConfigError;

/// How long new contents must stay the same before they are taken as complete.
const SETTLING_TIME: Duration = Duration::from_secs(2);
const SHORTEST_PERIOD: Duration = Duration::from_millis(10);

type Reading = Result<Option<String>, ConfigError>;

pub(super) struct Watcher {
    path: Arc<Path>,
    period: Duration,
    /// The last reading that was applied or reported, so that neither happens twice.
    handled: Reading,
}

impl Watcher {
    /// A watcher that is not yet running, and the file's settings now.
    pub(super) fn open(path: &Path, period: Duration) -> Result<(Self, Settings), ConfigError> {
        // The program may change its directory later.
        let path: Arc<Path> = std::path::absolute(path).unwrap_or_else(|_| path.into()).into();
        let text = file::read(&path)?;
        let settings = file::parse(&path, text.as_deref().unwrap_or_default())?;
        Ok((Self { path, period: period.max(SHORTEST_PERIOD), handled: Ok(text) }, settings))
    }

    /// Gives each confirmed change to `follow`, until the sender of `stopped` is dropped.
    pub(super) fn start(
        self,
        follow: impl Fn(Settings) -> Result<(), ConfigError> + Send + 'static,
        stopped: oneshot::Receiver<()>,
    ) -> Result<(), ConfigError> {
        let watching = self.run(follow, stopped);
        match runtime::Handle::try_current() {
            Ok(runtime) => drop(runtime.spawn(watching)),
            Err(_) => run_on_own_thread(watching).map_err(|error| {
                ConfigError::new(format!("cannot start watching the file: {error}"), None)
            })?,
        }
        Ok(())
    }

    async fn run(
        mut self,
        follow: impl Fn(Settings) -> Result<(), ConfigError>,
        mut stopped: oneshot::Receiver<()>,
    ) {
        let mut unconfirmed = None;
        loop {
            let pause = if unconfirmed.is_some() { SETTLING_TIME } else { self.period };
            if tokio::time::timeout(pause.min(self.period), &mut stopped).await.is_ok() {
                return;
            }
            let path = Arc::clone(&self.path);
            let reading = tokio::task::spawn_blocking(move || file::read(&path)).await;
            let Ok(reading) = reading else { return };
            let is_confirmed = unconfirmed.take().is_some_and(|earlier| earlier == reading);
            if is_confirmed {
                match self.settings_in(&reading).and_then(&follow) {
                    Ok(()) => {
                        tracing::info!(path = %self.path.display(), "retry settings reloaded")
                    }
                    Err(error) => tracing::warn!(%error, "keeping the last good retry settings"),
                }
                self.handled = reading;
            } else if reading != self.handled {
                unconfirmed = Some(reading);
            }
        }
    }

    fn settings_in(&self, reading: &Reading) -> Result<Settings, ConfigError> {
        let problem = match reading.as_ref().map_err(ConfigError::clone)? {
            None => "the file is gone",
            // A full disk or a killed writer leaves it so for good.
            Some(text) if text.trim().is_empty() => {
                "the file is empty; `retryExec=` clears the rules"
            }
            Some(text) => return file::parse(&self.path, text),
        };
        Err(ConfigError::new(problem, None).inside(self.path.display()))
    }
}

fn run_on_own_thread(watching: impl Future<Output = ()> + Send + 'static) -> io::Result<()> {
    let runtime = runtime::Builder::new_current_thread().enable_time().build()?;
    let thread = thread::Builder::new().name("db-retry-settings".to_owned());
    thread.spawn(move || runtime.block_on(watching)).map(drop)
}
