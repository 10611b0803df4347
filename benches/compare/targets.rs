//! The headline keys, and the ratio that each should reach.

const TARGETS: &[(&str, f64)] = &[
    ("neighbour_goodput", 0.95),
    ("overload_goodput", 1.0),
    ("hot_p99", 2.0),
    ("hot_p50", 2.0),
    ("hot_goodput", 0.9),
    ("warm_p99", 1.5),
    ("warm_p50", 1.5),
    ("warm_goodput", 0.95),
    ("deadlock_goodput", 20.0),
    ("reads_vs_sqlx_default", 2.5),
    ("transactions_vs_sqlx_default", 1.4),
    ("reads_rtt", 2.8),
    ("transactions_rtt", 1.6),
    ("idempotent_rtt", 1.5),
    ("service_reads", 0.95),
    ("from_pool_transactions", 0.9),
    ("cold_goodput", 0.95),
    ("recovery_lag", 8.0),
    ("layer_vs_tower_resilience", 2.0),
];

pub fn target(key: &str) -> Option<f64> {
    TARGETS.iter().find(|(name, _)| *name == key).map(|(_, ratio)| *ratio)
}
