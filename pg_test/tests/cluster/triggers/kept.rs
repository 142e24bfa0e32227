//! A table's executor state is kept from one firing of its triggers to the next.

use super::trigger;
use crate::twins::Twins;

const PUBLISHED: &str = "
    CREATE TABLE page (id int PRIMARY KEY, hits int, body text);
    ALTER TABLE page ALTER body SET STORAGE EXTERNAL;";

fn note(version: u32) -> String {
    format!(
        "CREATE OR REPLACE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$
         BEGIN
           INSERT INTO public.audit (event)
           VALUES (concat_ws(' ', {version}, TG_NAME, TG_OP, OLD.hits, NEW.hits, current_user));
           IF NEW.hits = 13 THEN CREATE INDEX ON public.audit (event); END IF;
           RETURN NULL;
         END $$;"
    )
}

#[test]
fn each_firing_is_told_of_its_own_change_and_sees_what_was_altered() {
    let subscriber = [
        PUBLISHED,
        "ALTER TABLE page ADD words tsvector;
         CREATE TABLE audit (position serial, event text);
         CREATE ROLE editor SUPERUSER;",
        &note(1),
        &trigger("page", "AFTER INSERT OR UPDATE OR DELETE", "note"),
        "CREATE TRIGGER on_body AFTER UPDATE OF body ON page FOR EACH ROW EXECUTE FUNCTION note();
         CREATE TRIGGER words BEFORE INSERT OR UPDATE ON page
           FOR EACH ROW EXECUTE FUNCTION tsvector_update_trigger(words, 'pg_catalog.simple', body);
         ALTER TABLE page ENABLE ALWAYS TRIGGER on_body, ENABLE ALWAYS TRIGGER words;",
    ];
    let twins = Twins::start(PUBLISHED, &subscriber.concat(), "streaming = off");
    // The body is out of line, so an update that keeps it does not send it.
    let body = "repeat('word' || hits || ' ', 1000)";
    let changes = format!(
        "INSERT INTO page VALUES (1, 10, repeat('first ', 1000));
         UPDATE page SET hits = hits + 1;
         UPDATE page SET hits = hits + 1, body = {body};
         UPDATE page SET hits = hits + 1, body = {body};
         UPDATE page SET hits = hits + 1;
         UPDATE page SET hits = hits + 1;
         UPDATE page SET hits = hits + 1, body = {body};"
    );

    for alteration in [
        &note(2),
        "ALTER FUNCTION note() SECURITY DEFINER",
        "ALTER FUNCTION note() OWNER TO editor",
        "ALTER TABLE page DISABLE TRIGGER words",
        "CREATE TRIGGER odd AFTER UPDATE ON page FOR EACH ROW WHEN (NEW.hits % 2 = 1)
           EXECUTE FUNCTION note();
         ALTER TABLE page ENABLE ALWAYS TRIGGER odd",
        "ALTER TABLE page DISABLE TRIGGER USER",
        "SELECT",
    ] {
        twins.publisher.psql(&format!("DELETE FROM page; {changes}"));
        twins.assert_agree();
        twins.execute_on_subscribers(alteration);
    }
    twins.parallel.subscriber.log().assert_lacks("WARNING");
}
