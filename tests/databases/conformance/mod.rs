//! One suite for every driver. A case takes a fresh database; `suite!` makes it a test.

pub mod cancellation;
pub mod commit;
pub mod ledger;
pub mod liveness;
pub mod locking;
pub mod mysql;
pub mod outage;
pub mod portable;
pub mod postgres;
pub mod round_trips;
pub mod servers;
pub mod sessions;
pub mod sqlite;

/// Makes a module of tests that run the named groups of cases on a [`Backend`](crate::harness::Backend).
macro_rules! suite {
    ($name:ident, $backend:expr, $needs:ident, [$($group:ident),+]) => {
        mod $name {
            use super::*;

            fn backend() -> $crate::harness::Backend {
                $backend
            }

            $($crate::conformance::suite!(@$group $needs);)+
        }
    };
    (@cases $needs:ident $file:ident: $($case:ident)+) => {
        mod $file {
            $($crate::conformance::suite!(@test $needs async fn $case() {
                $crate::harness::run_case(super::backend(), $crate::conformance::$file::$case).await;
            });)+
        }
    };
    (@test embedded $test:item) => { #[tokio::test] $test };
    (@test needs_server $test:item) => { #[tokio::test] #[ignore = "needs a server; run scripts/test"] $test };
    (@portable $needs:ident) => {
        $crate::conformance::suite!(@cases $needs portable:
            statements_and_transactions_store_their_rows
            a_bodys_own_error_rolls_back_and_comes_back
            a_unique_violation_runs_once
            sql_with_a_nul_fails_at_once
            a_swallowed_error_commits_nothing
            a_statement_dropped_half_way_commits_nothing
            a_savepoint_recovers_from_an_ordinary_error
            a_savepoint_dropped_half_way_commits_nothing
            transaction_control_on_the_db_is_refused
            transaction_control_in_a_body_is_refused
            a_batch_in_a_body_commits_with_it
            a_failed_batch_leaves_no_transaction_for_the_next_borrower
            the_same_db_is_refused_inside_its_body
            a_read_only_transaction_rejects_writes_at_once
            a_dropped_transaction_leaves_nothing_behind
            a_written_rule_fires_on_any_server_error
            authorized_sql_must_allow_every_statement
            conflicting_transfers_all_land_once
            close_lets_calls_finish_and_turns_new_ones_away
        );
    };
    (@locking $needs:ident) => {
        $crate::conformance::suite!(@cases $needs locking:
            a_statement_is_retried_after_a_lock_timeout
            a_transaction_reruns_whole_whatever_its_body_makes_of_the_error
            a_lock_timeout_passed_up_from_a_savepoint_reruns_the_transaction
            a_batch_is_not_retried_unless_declared_atomic
            a_body_that_wrote_through_another_db_is_not_rerun
            a_late_error_after_a_returned_row_is_an_error
        );
        $crate::conformance::suite!(@ledger $needs);
    };
    (@ledger $needs:ident) => {
        $crate::conformance::suite!(@cases $needs ledger:
            a_repeat_gets_the_stored_result
            a_failed_body_stores_nothing
            keys_are_exact_scoped_and_always_data
            concurrent_repeats_have_one_effect_at_every_level
            a_repeat_that_waits_too_long_is_busy
            only_a_duplicate_that_the_lookup_confirms_is_a_success
            prune_removes_only_what_has_expired
            a_missing_ledger_is_named_and_can_be_created
            a_row_in_format_1_replays
            a_table_written_by_the_first_release_opens_whole
            expired_rows_go_in_the_background
            the_ledger_grows_with_connections_and_not_transactions
        );
    };
    (@servers $needs:ident) => {
        $crate::conformance::suite!(@cases $needs servers:
            nothing_is_sent_after_a_deadlock_and_the_whole_body_reruns
            a_savepoint_cannot_swallow_a_deadlock
            a_write_that_times_out_is_sent_once
            a_transaction_that_times_out_before_commit_reruns
            a_reply_that_was_not_read_never_reaches_the_next_call
            a_lost_reply_repeats_a_read_and_not_a_write
            a_write_behind_a_view_is_not_repeated
            a_later_refusal_does_not_hide_an_earlier_unknown
            a_batch_in_a_body_that_loses_its_reply_is_in_doubt
            a_session_setting_does_not_reach_the_next_borrower
            stale_connections_do_not_use_up_the_count
            dropping_a_call_during_begin_leaks_no_transaction
        );
        $crate::conformance::suite!(@commit $needs);
        $crate::conformance::suite!(@cases $needs outage:
            a_login_is_tried_count_plus_one_times
            a_silent_server_hits_the_connect_timeout
            one_probe_connects_for_all_who_wait
            after_a_long_outage_calls_fail_at_once_until_a_probe_succeeds
            waiters_are_bounded_in_number_and_time
            the_budget_keeps_extra_load_near_a_fifth
        );
        $crate::conformance::suite!(@cases $needs cancellation:
            a_call_dropped_at_any_stage_leaks_nothing
        );
    };
    (@commit $needs:ident) => {
        $crate::conformance::suite!(@cases $needs commit:
            cut_before_a_write
            cut_during_a_write
            cut_before_commit
            cut_during_commit
            commit_reply_lost
            commit_delivered_late
            cut_during_the_check
            cut_during_the_rerun
            a_check_whose_first_two_connects_fail
            a_check_that_never_connects
            with_no_check_a_lost_commit_is_unknown
            a_timeout_during_commit_is_settled
            a_commit_that_surely_failed_is_left_to_the_rules
            a_read_only_transaction_reruns_with_no_check
            with_no_unique_key_an_absent_row_allows_no_rerun
            a_rerun_that_declines_keeps_the_doubt
            a_lost_commit_that_another_call_overtook_gets_its_result
            a_fenced_commit_never_lands
            with_the_ledger_a_lone_write_is_settled
        );
    };
    // With no pooler or balancer between.
    (@direct $needs:ident) => {
        mod direct {
            use super::backend;

            $crate::conformance::suite!(@cases $needs commit:
                a_commit_later_than_the_checks_patience_is_unknown
            );
            $crate::conformance::suite!(@cases $needs outage:
                a_missing_database_or_a_bad_password_fails_on_the_first_login
            );
            $crate::conformance::suite!(@cases $needs cancellation:
                a_session_whose_check_is_lost_or_dropped_is_not_lent_again
            );
        }
    };
    (@sessions $needs:ident) => {
        $crate::conformance::suite!(@cases $needs sessions:
            state_reaches_no_other_borrower_and_costs_no_login
            a_statement_that_only_sets_state_is_refused
            locks_and_temporary_tables_end_with_their_call
            a_system_setting_that_a_function_changes_is_undone
            state_does_not_reach_a_rerun
            what_after_connect_set_stays
            a_setting_holds_for_its_handle_alone
            a_settings_value_stays_data
            a_frozen_clock_or_another_role_does_not_upset_the_ledger
            nowait_is_respected
        );
    };
    (@round_trips $needs:ident) => {
        $crate::conformance::suite!(@cases $needs round_trips:
            one_for_a_lone_statement_and_two_more_than_its_statements_for_a_transaction
            one_more_for_a_call_of_the_users_function
        );
    };
    (@pool $needs:ident) => {
        $crate::conformance::suite!(@cases $needs liveness:
            reads_recover_when_every_connection_goes_silent
            silence_is_decided_as_any_lost_connection_is
            a_slow_statement_on_a_healthy_server_is_left_alone
            dropped_statements_are_stopped_and_their_connections_kept
            a_timeout_or_a_deadline_stops_a_running_statement
            a_timeout_fires_while_rows_keep_arriving
            the_pool_keeps_its_minimum_and_closes_what_is_idle_or_old
        );
    };
    // The cases with no transaction, which a `DbService` can run too.
    (@statements $needs:ident) => {
        $crate::conformance::suite!(@cases $needs locking:
            a_statement_is_retried_after_a_lock_timeout
            a_batch_is_not_retried_unless_declared_atomic
            a_late_error_after_a_returned_row_is_an_error
        );
        $crate::conformance::suite!(@cases $needs portable:
            a_failed_batch_leaves_no_transaction_for_the_next_borrower
            transaction_control_on_the_db_is_refused
        );
    };
    (@server_statements $needs:ident) => {
        $crate::conformance::suite!(@cases $needs servers:
            a_write_that_times_out_is_sent_once
            a_reply_that_was_not_read_never_reaches_the_next_call
            a_lost_reply_repeats_a_read_and_not_a_write
            a_write_behind_a_view_is_not_repeated
            a_later_refusal_does_not_hide_an_earlier_unknown
        );
        $crate::conformance::suite!(@cases $needs sessions:
            a_statement_that_only_sets_state_is_refused
            what_after_connect_set_stays
        );
    };
    (@postgres_statements $needs:ident) => {
        $crate::conformance::suite!(@cases $needs postgres:
            a_batch_that_commits_and_then_dies_is_not_repeated
            a_procedure_that_commits_is_not_repeated
            a_statement_timeout_is_not_retried
            an_error_in_a_late_row_of_a_read_is_retried
            a_dropped_call_does_not_keep_its_backend_waiting
        );
    };
    (@sqlite_statements $needs:ident) => {
        $crate::conformance::suite!(@cases $needs sqlite:
            rows_that_a_fail_clause_keeps_are_not_called_undone
            rows_that_a_trigger_wrote_before_a_fail_are_not_called_undone
        );
    };
    (@postgres $needs:ident) => {
        $crate::conformance::suite!(@cases $needs postgres:
            a_batch_that_commits_and_then_dies_is_not_repeated
            a_procedure_that_commits_is_not_repeated
            the_caller_sees_40001_and_never_25p02
            write_skew_found_at_commit_is_rerun
            a_constraint_checked_at_commit_is_not_applied
            a_statement_timeout_is_not_retried
            a_stale_prepared_statement_recovers
            a_transaction_that_makes_itself_read_only_does_not_loop
            a_session_ended_in_a_body_reruns_it
            an_error_in_a_late_row_of_a_read_is_retried
            taking_the_id_early_changes_nothing
            a_body_that_changes_the_search_path_still_uses_the_one_ledger
            a_dropped_call_does_not_keep_its_backend_waiting
            a_first_statement_dropped_during_its_begin_commits_nothing
        );
    };
    (@mysql $needs:ident) => {
        $crate::conformance::suite!(@cases $needs mysql:
            a_snapshot_conflict_reruns_by_its_number
            a_statement_that_commits_implicitly_is_refused_in_a_body
            a_procedure_that_commits_in_a_body_is_in_doubt
            a_procedure_that_commits_and_then_deadlocks_is_not_rerun
            a_procedure_that_dirties_the_session_costs_its_connection
            a_write_to_a_table_without_transactions_is_not_repeated
            no_completion_type_loses_a_write_or_a_connection
            a_lookup_does_not_mistake_half_a_transaction_for_the_whole
            a_failure_whose_warnings_are_not_heard_is_in_doubt
            rows_that_a_table_without_transactions_keeps_are_not_called_undone
            a_call_dropped_after_a_failed_batch_leaves_no_transaction
            a_statement_over_max_allowed_packet_stops_after_a_few_runs
        );
    };
    (@sqlite $needs:ident) => {
        $crate::conformance::suite!(@cases $needs sqlite:
            a_stale_snapshot_reruns_with_a_fresh_read
            busy_at_commit_stores_one_row
            begin_immediate_waits_before_the_body_runs
            a_conflict_clause_that_ends_the_transaction_commits_nothing
            a_deferred_foreign_key_fails_the_call
            an_in_memory_database_is_one_database
            rows_that_a_fail_clause_keeps_are_not_called_undone
            rows_that_a_trigger_wrote_before_a_fail_are_not_called_undone
            a_column_added_by_another_connection_gives_no_false_answer
        );
    };
}
pub(crate) use suite;
