//! The retry layers and policies, over scripted services and on paused time.

#[cfg(feature = "db")]
mod breaker;
mod budget;
mod codes;
mod composing;
mod connecting;
mod errors;
#[cfg(feature = "db")]
mod logins;
mod logs;
mod schedules;
mod scope;
mod stacking;
mod support;
mod towers_wait;
mod tracker;
mod vetoes;
