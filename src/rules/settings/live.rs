use std::fmt;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use arc_swap::ArcSwap;
use tokio::sync::oneshot;

use super::Settings;
use super::watcher::Watcher;
use crate::rules::ConfigError;

const DEFAULT_PERIOD: Duration = Duration::from_secs(30);

/// A handle to settings that can change while the program runs. Clones share the settings.
///
/// A call in flight keeps the settings that it has already taken.
///
/// ```
/// use tower_db_retry::{LiveSettings, Rules};
///
/// let live = LiveSettings::new("deadlock:3,10ms".parse::<Rules>()?.into());
/// let in_flight = live.current();
///
/// live.set(Rules::none().into());
/// assert_eq!(live.current().rules().to_string(), "none");
/// assert_eq!(in_flight.rules().to_string(), "deadlock:3,10ms");
/// # Ok::<(), tower_db_retry::ConfigError>(())
/// ```
#[derive(Clone)]
pub struct LiveSettings {
    shared: Arc<Shared>,
}

struct Shared {
    current: ArcSwap<Settings>,
    /// Laid over whatever the source gives.
    overrides: Settings,
    /// Changes are pushed to views, so that reading one costs no more than reading this.
    /// The lock also keeps two changes from reaching a view out of order.
    views: Mutex<Vec<Weak<Shared>>>,
    _source: Source,
}

/// Held only to keep the changes coming for as long as a handle lives.
enum Source {
    Code,
    File { _stop_on_drop: oneshot::Sender<()> },
    Handle { _followed: Arc<Shared> },
}

impl LiveSettings {
    /// Settings that change only through [`set`](Self::set).
    pub fn new(settings: Settings) -> Self {
        Self::with_source(settings, Settings::default(), Source::Code)
    }

    /// Reads a file such as `mssql-jdbc.properties` now, and looks for changes every 30 s.
    /// Properties set in `overrides` win over the file's.
    ///
    /// A missing file sets nothing until it appears. A change counts once two readings 2 s
    /// apart agree. A file that becomes invalid, empty or missing leaves the last good settings
    /// in place, and a warning is logged.
    ///
    /// The checks run in a task on the current Tokio runtime, which must have its timer enabled,
    /// or on a thread if there is no runtime. They end when the last handle is dropped.
    ///
    /// ```
    /// use tower_db_retry::{LiveSettings, Settings};
    ///
    /// let from_url = Settings::from_connection_string("postgres://db/shop?loginTimeout=5")?;
    /// let live = LiveSettings::watch("mssql-jdbc.properties", from_url)?;
    /// # Ok::<(), tower_db_retry::ConfigError>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`Settings::from_file`] and [`Settings::or`], on the first reading.
    pub fn watch(path: impl AsRef<Path>, overrides: Settings) -> Result<Self, ConfigError> {
        Self::watch_every(path, overrides, DEFAULT_PERIOD)
    }

    /// Like [`watch`](Self::watch), with another period, of at least 10 ms. A period under 2 s
    /// is also the time between the two readings that confirm a change.
    pub fn watch_every(
        path: impl AsRef<Path>,
        overrides: Settings,
        period: Duration,
    ) -> Result<Self, ConfigError> {
        let (watcher, from_file) = Watcher::open(path.as_ref(), period)?;
        let (stop, stopped) = oneshot::channel();
        let settings = overrides.clone().or(from_file)?;
        let live = Self::with_source(settings, overrides, Source::File { _stop_on_drop: stop });
        let target = Arc::downgrade(&live.shared);
        let follow = move |settings| target.upgrade().map_or(Ok(()), |live| live.follow(settings));
        watcher.start(follow, stopped)?;
        Ok(live)
    }

    /// The settings now. This takes no lock and allocates nothing.
    pub fn current(&self) -> Arc<Settings> {
        self.shared.current.load_full()
    }

    /// Replaces the settings. Where a file is watched, they last until it next changes.
    pub fn set(&self, settings: Settings) {
        self.shared.publish(settings);
    }

    /// A view that follows this handle, with `overrides` on top.
    pub(crate) fn overridden_by(&self, overrides: Settings) -> Result<Self, ConfigError> {
        let mut views = self.shared.views();
        let settings = overrides.clone().or(Settings::clone(&self.current()))?;
        let source = Source::Handle { _followed: Arc::clone(&self.shared) };
        let view = Self::with_source(settings, overrides, source);
        views.push(Arc::downgrade(&view.shared));
        Ok(view)
    }

    fn with_source(settings: Settings, overrides: Settings, source: Source) -> Self {
        let current = ArcSwap::from_pointee(settings);
        let shared = Shared { current, overrides, views: Mutex::default(), _source: source };
        Self { shared: Arc::new(shared) }
    }
}

impl Shared {
    /// Takes new settings from the source, unless they clash with the overrides.
    fn follow(&self, from_source: Settings) -> Result<(), ConfigError> {
        self.publish(self.overrides.clone().or(from_source)?);
        Ok(())
    }

    fn publish(&self, settings: Settings) {
        let views = self.views();
        self.current.store(Arc::new(settings.clone()));
        for view in views.iter().filter_map(Weak::upgrade) {
            if let Err(error) = view.follow(settings.clone()) {
                tracing::warn!(%error, "keeping the last good retry settings");
            }
        }
    }

    fn views(&self) -> MutexGuard<'_, Vec<Weak<Shared>>> {
        let mut views = self.views.lock().unwrap_or_else(PoisonError::into_inner);
        views.retain(|view| view.strong_count() > 0);
        views
    }
}

impl Default for LiveSettings {
    fn default() -> Self {
        Self::new(Settings::default())
    }
}

impl<T: Into<Settings>> From<T> for LiveSettings {
    fn from(settings: T) -> Self {
        Self::new(settings.into())
    }
}

impl fmt::Debug for LiveSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("LiveSettings").field(&self.current()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(text: &str) -> Settings {
        Settings::from_connection_string(text).unwrap()
    }

    #[test]
    fn a_view_follows_its_handle_unless_that_clashes_with_its_overrides() {
        let live = LiveSettings::new(settings("retryExec=1:1"));
        let view = live.overridden_by(settings("queryTimeout=5")).unwrap();
        live.set(settings("retryExec=2:1;queryTimeout=9"));
        assert_eq!(*view.current(), settings("retryExec=2:1;queryTimeout=5"));

        live.set(settings("retryExec=3:1,6"));
        assert_eq!(*view.current(), settings("retryExec=2:1;queryTimeout=5"));
        assert_eq!(*live.current(), settings("retryExec=3:1,6"));
    }

    #[tokio::test(start_paused = true)]
    async fn a_view_keeps_the_file_watched() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let live = LiveSettings::watch(&file, Settings::default()).unwrap();
        let view = live.overridden_by(Settings::default()).unwrap();
        drop(live);
        std::fs::write(&file, "retryExec=1:1").unwrap();
        tokio::time::sleep(2 * DEFAULT_PERIOD).await;
        assert_eq!(*view.current(), settings("retryExec=1:1"));
    }
}
