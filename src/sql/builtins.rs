//! The words that may stand before `(` without calling the user's own code.
//!
//! A user can give a function any name that the dialect neither reserves nor defines. So each
//! dialect lists only what it has, and syntax that it does not reserve is kept apart.

use crate::dialect::Dialect::{self, MsSql, MySql, Postgres, Sqlite};

/// What a word before `(` means to a dialect.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Word {
    /// Syntax wherever it stands.
    Reserved,
    /// Syntax in some positions, and the name of a user's function in the others.
    Unreserved,
    /// A type, or a built-in with no side effect.
    Harmless,
    /// A built-in that may write, and leaves nothing on the session. So is one that only some of
    /// the dialect's servers have, since on the others it is the user's stand-in.
    Writes,
    /// A built-in that leaves something on the session.
    ChangesSession,
    SetConfig,
    Unknown,
}

pub(super) fn look_up(word: &[u8], dialect: Dialect) -> Word {
    let mut buffer = [0; LONGEST];
    let word = lower_case(word, &mut buffer);
    match dialect {
        _ if reserved(word) => Word::Reserved,
        _ if harmless(word) => Word::Harmless,
        Postgres if postgres_reserved(word) => Word::Reserved,
        Postgres if postgres_unreserved(word) => Word::Unreserved,
        Postgres if postgres_harmless(word) => Word::Harmless,
        Postgres if postgres_writes(word) => Word::Writes,
        Postgres if postgres_session(word) => Word::ChangesSession,
        Postgres if word == "set_config" => Word::SetConfig,
        MySql if mysql_reserved(word) => Word::Reserved,
        MySql if mysql_unreserved(word) => Word::Unreserved,
        MySql if mysql_harmless(word) => Word::Harmless,
        MySql if mysql_writes(word) => Word::Writes,
        MySql if mysql_session(word) => Word::ChangesSession,
        Sqlite if sqlite_reserved(word) => Word::Reserved,
        Sqlite if sqlite_unreserved(word) => Word::Unreserved,
        Sqlite if sqlite_harmless(word) => Word::Harmless,
        MsSql if tsql_reserved(word) => Word::Reserved,
        MsSql if tsql_unreserved(word) => Word::Unreserved,
        MsSql if tsql_harmless(word) => Word::Harmless,
        MsSql if tsql_writes(word) => Word::Writes,
        _ => Word::Unknown,
    }
}

/// Whether a value or a table can come right after `word` in some dialect.
pub(super) fn precedes_value(word: &[u8]) -> bool {
    let mut buffer = [0; LONGEST];
    let word = lower_case(word, &mut buffer);
    reserved(word) || before_value(word)
}

/// No listed word is longer.
const LONGEST: usize = 32;

/// Empty if the word is too long to be listed.
fn lower_case<'a>(word: &[u8], buffer: &'a mut [u8; LONGEST]) -> &'a str {
    let Some(lower) = buffer.get_mut(..word.len()) else { return "" };
    lower.copy_from_slice(word);
    lower.make_ascii_lowercase();
    str::from_utf8(lower).unwrap_or_default()
}

/// Defines a function that tells whether a word, in lower case, is one of those listed.
macro_rules! words {
    ($(#[$doc:meta])* $list:ident: $($word:ident)*) => {
        $(#[$doc])*
        fn $list(word: &str) -> bool {
            matches!(word, $(stringify!($word))|*)
        }
    };
}

words! {
    /// In every dialect.
    reserved:
    all and as between case distinct else except exists from group having in intersect not on or
    select then union values when where
}

words! {
    /// In every dialect.
    harmless:
    abs acos asin atan avg cast ceiling coalesce concat concat_ws cos count cume_dist current_date
    current_time current_timestamp degrees dense_rank exp first_value floor format json_object lag
    last_value lead log log10 lower ltrim max min ntile nullif percent_rank pi power radians rank
    replace round row_number rtrim sign sin sqrt substring sum tan trim upper
}

words! {
    postgres_reserved:
    any array asymmetric both check default for lateral leading limit offset placing returning row
    some symmetric to trailing unique using variadic with
}

words! {
    postgres_unreserved:
    by columns conflict cube escape ilike insert join like materialized over overlaps rollup set
    sets value varying zone
}

words! {
    postgres_harmless:
    acosh age array_agg array_append array_cat array_dims array_fill array_length array_lower
    array_ndims array_position array_positions array_prepend array_remove array_replace
    array_to_json array_to_string array_to_tsvector array_upper ascii asinh atan2 atanh bigint bit
    bit_and bit_count bit_length bit_or bit_xor bool_and bool_or btrim cardinality cbrt ceil char
    char_length character character_length chr clock_timestamp col_description convert_from
    convert_to corr cosh cot covar_pop covar_samp current_database current_schema current_schemas
    current_setting date date_bin date_part date_trunc daterange dec decimal decode div encode
    enum_first enum_last enum_range every extract factorial float format_type gcd gen_random_uuid
    generate_series generate_subscripts get_bit get_byte greatest grouping has_column_privilege
    has_database_privilege has_schema_privilege has_table_privilege hashtext hashtextextended host
    inet_client_addr inet_server_addr inet_server_port initcap int int4range int8range integer
    interval isempty isfinite json_agg json_array_elements json_array_elements_text
    json_array_length json_build_array json_build_object json_each json_each_text json_extract_path
    json_extract_path_text json_object_agg json_object_keys json_populate_record
    json_populate_recordset json_strip_nulls json_to_record json_to_recordset json_typeof jsonb_agg
    jsonb_array_elements jsonb_array_elements_text jsonb_array_length jsonb_build_array
    jsonb_build_object jsonb_each jsonb_each_text jsonb_exists jsonb_exists_all jsonb_exists_any
    jsonb_extract_path jsonb_extract_path_text jsonb_insert jsonb_object jsonb_object_agg
    jsonb_object_keys jsonb_path_exists jsonb_path_match jsonb_path_query jsonb_path_query_array
    jsonb_path_query_first jsonb_populate_record jsonb_populate_recordset jsonb_pretty jsonb_set
    jsonb_strip_nulls jsonb_to_record jsonb_to_recordset jsonb_typeof justify_days justify_hours
    justify_interval lcm least left length ln localtime localtimestamp lower_inc lower_inf lpad
    make_date make_interval make_time make_timestamp make_timestamptz masklen md5 mod mode nchar
    normalize now nth_value num_nonnulls num_nulls numeric numrange obj_description octet_length
    overlay percentile_cont percentile_disc pg_backend_pid pg_column_size pg_current_wal_lsn
    pg_database_size pg_get_constraintdef pg_get_expr pg_get_indexdef pg_get_serial_sequence
    pg_get_userbyid pg_get_viewdef pg_indexes_size pg_is_in_recovery pg_last_wal_replay_lsn
    pg_last_xact_replay_timestamp pg_postmaster_start_time pg_relation_size pg_size_pretty pg_sleep
    pg_table_is_visible pg_table_size pg_total_relation_size pg_typeof pg_xact_status
    phraseto_tsquery plainto_tsquery point position pow precision quote_ident quote_literal
    quote_nullable random range_agg real regexp_count regexp_instr regexp_like regexp_match
    regexp_matches regexp_replace regexp_split_to_array regexp_split_to_table regexp_substr
    regr_intercept regr_r2 regr_slope repeat reverse right row_to_json rpad scale setweight sha224
    sha256 sha384 sha512 sinh smallint split_part starts_with statement_timestamp stddev stddev_pop
    stddev_samp string_agg string_to_array string_to_table strpos substr tanh time timeofday
    timestamp timestamptz timetz timezone to_char to_date to_hex to_json to_jsonb to_number
    to_regclass to_regtype to_timestamp to_tsquery to_tsvector transaction_timestamp translate
    trim_array trim_scale trunc ts_headline ts_rank ts_rank_cd tsrange tstzrange unnest upper_inc
    upper_inf var_pop var_samp varbit varchar variance version websearch_to_tsquery width_bucket
}

words! {
    postgres_writes:
    any_value crypt currval date_add date_subtract digest gen_random_bytes gen_salt hmac json_array
    json_arrayagg json_exists json_objectagg json_query json_table json_value lastval nextval
    pg_advisory_xact_lock pg_advisory_xact_lock_shared pg_cancel_backend pg_current_snapshot
    pg_current_xact_id pg_current_xact_id_if_assigned pg_notify pg_terminate_backend
    pg_try_advisory_xact_lock pg_try_advisory_xact_lock_shared setval txid_current
    txid_current_if_assigned txid_status uuid_generate_v1 uuid_generate_v1mc uuid_generate_v3
    uuid_generate_v4 uuid_generate_v5 uuidv4 uuidv7
}

words! {
    postgres_session:
    dblink_connect dblink_connect_u dblink_disconnect pg_advisory_lock pg_advisory_lock_shared
    pg_advisory_unlock pg_advisory_unlock_all pg_advisory_unlock_shared pg_try_advisory_lock
    pg_try_advisory_lock_shared setseed
}

words! {
    mysql_reserved:
    any binary by default distinctrow div index interval join key like limit match offset over
    partition regexp rlike row some straight_join using with xor
}

words! {
    mysql_unreserved:
    against columns json_table lateral of returning value
}

words! {
    mysql_harmless:
    adddate addtime ascii atan2 bigint bin bit bit_and bit_count bit_length bit_or bit_xor ceil char
    char_length character character_length charset collation connection_id conv convert convert_tz
    cot crc32 curdate current_user curtime database date date_add date_format date_sub datediff
    datetime day dayname dayofmonth dayofweek dayofyear dec decimal double elt extract field
    find_in_set float from_base64 from_days from_unixtime greatest group_concat hex hour if ifnull
    inet6_aton inet6_ntoa inet_aton inet_ntoa insert instr int integer isnull json_array
    json_array_append json_arrayagg json_contains json_contains_path json_depth json_extract
    json_insert json_keys json_length json_merge_patch json_merge_preserve json_objectagg
    json_overlaps json_pretty json_quote json_remove json_replace json_search json_set json_type
    json_unquote json_valid json_value last_day lcase least left length ln localtime localtimestamp
    locate log2 lpad makedate maketime md5 microsecond mid minute mod month monthname nchar now
    nth_value numeric nvarchar oct octet_length ord period_add period_diff point position pow
    precision quarter quote rand real regexp_instr regexp_replace regexp_substr repeat reverse right
    rpad schema sec_to_time second sha sha1 sha2 sleep smallint soundex space st_astext st_contains
    st_distance st_distance_sphere st_geomfromtext st_within st_x st_y std stddev stddev_pop
    stddev_samp str_to_date strcmp subdate substr substring_index subtime sysdate time time_format
    time_to_sec timediff timestamp timestampadd timestampdiff to_base64 to_days to_seconds truncate
    ucase unhex unix_timestamp user utc_date utc_time utc_timestamp uuid var_pop var_samp varbinary
    varchar variance varying version week weekday weekofyear year yearweek
}

words! {
    mysql_writes:
    aes_decrypt aes_encrypt any_value bin_to_uuid found_rows grouping is_free_lock is_used_lock
    json_exists json_query last_insert_id lastval nextval percentile_cont percentile_disc
    random_bytes regexp_like row_count setval uuid_short uuid_to_bin
}

words! {
    mysql_session:
    get_lock release_all_locks release_lock
}

words! {
    sqlite_reserved:
    is join limit using
}

words! {
    sqlite_unreserved:
    by match materialized offset over
}

words! {
    sqlite_harmless:
    atan2 bm25 ceil changes date datetime generate_series glob group_concat hex highlight if ifnull
    iif instr json json_array json_array_length json_each json_extract json_group_array
    json_group_object json_insert json_patch json_pretty json_quote json_remove json_replace
    json_set json_tree json_type json_valid jsonb jsonb_array jsonb_extract jsonb_object julianday
    last_insert_rowid length like likelihood likely ln log2 mod nth_value octet_length pow
    pragma_foreign_key_list pragma_index_info pragma_index_list pragma_table_info pragma_table_xinfo
    printf quote random randomblob snippet sqlite_version strftime string_agg substr timediff total
    total_changes trunc typeof unhex unicode unixepoch unlikely zeroblob
}

words! {
    tsql_reserved:
    any by if index insert join like option over percent pivot some tablesample top unpivot while
    with
}

words! {
    tsql_unreserved:
    apply bigint binary bit char character cube datetime2 datetimeoffset dec decimal double float
    int integer nchar numeric nvarchar offset output path precision raw real rollup root sets
    smallint ties time timestamp using varbinary varchar varying zone
}

words! {
    tsql_harmless:
    app_name approx_count_distinct ascii atn2 binary_checksum charindex checksum checksum_agg choose
    col_length contains containstable convert cot count_big datalength date_bucket dateadd datediff
    datediff_big datefromparts datename datepart datetime2fromparts datetimefromparts datetrunc day
    db_id db_name difference eomonth freetext freetexttable generate_series getdate getutcdate
    greatest grouping grouping_id hashbytes host_name ident_current iif isdate isjson isnull
    isnumeric json_array json_arrayagg json_modify json_objectagg json_path_exists json_query
    json_value least left len month newid object_id object_name openjson parse parsename patindex
    percentile_cont percentile_disc quotename rand replicate reverse right schema_id schema_name
    scope_identity serverproperty session_context soundex space square stdev stdevp str string_agg
    string_escape string_split stuff suser_name suser_sname switchoffset sysdatetime
    sysdatetimeoffset sysutcdatetime timefromparts todatetimeoffset translate try_cast try_convert
    try_parse unicode user_name var varp xact_state year
}

words! {
    tsql_writes:
    error_line error_message error_number error_severity error_state newsequentialid rowcount_big
}

words! {
    before_value:
    asymmetric binary both by content default distinctrow div do document escape first for glob
    groups high_priority ilike interval is join lateral leading like limit match mod next offset
    overlaps passing placing range ref regexp returning rlike rows separator similar sql_big_result
    sql_buffer_result sql_cache sql_calc_found_rows sql_no_cache sql_small_result straight_join
    symmetric to trailing using variadic version xor zone
}
