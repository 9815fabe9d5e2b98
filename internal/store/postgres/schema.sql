-- Version 1 of the schema. "@." stands for its name. Times are nanoseconds since 1970. What agents
-- have chosen, such as an ID or a key, is bytea, since text would refuse some bytes.

-- All that is kept for an agent, a pair of agents or a replica, as JSON. Each replica has a copy in memory.
CREATE TABLE @.records (id bytea PRIMARY KEY, kind text NOT NULL, key text NOT NULL, value text NOT NULL) WITH (fillfactor = 50);

-- The last commits, in order, with the records and tasks that each has changed.
CREATE TABLE @.changes (position bigint PRIMARY KEY, stamp bigint NOT NULL, news bytea NOT NULL);
ALTER TABLE @.changes ALTER news SET STORAGE EXTERNAL;
INSERT INTO @.changes VALUES (0, 0, '{}');

-- A run of mail: what is left of the pieces from first to last, which one commit has added to a queue.
CREATE TABLE @.mail (receiver bigint, sender bigint, last bigint, first bigint NOT NULL, pieces bytea NOT NULL, PRIMARY KEY (receiver, sender, last));
ALTER TABLE @.mail ALTER pieces SET STORAGE EXTERNAL;

CREATE TABLE @.deadlines (sender bigint, deadline bigint, receiver bigint, seq bigint, PRIMARY KEY (sender, deadline, receiver, seq));

CREATE TABLE @.dead_letters (
	id bigint PRIMARY KEY, receiver bigint NOT NULL, sender bigint NOT NULL, died bigint NOT NULL,
	reason bytea NOT NULL, orphan boolean NOT NULL, piece bytea NOT NULL);

-- A large body is stored once, for the mail, dead letters and events that use it.
CREATE TABLE @.bodies (id bigint PRIMARY KEY, uses bigint NOT NULL, body bytea NOT NULL);
ALTER TABLE @.bodies ALTER body SET STORAGE EXTERNAL;
CREATE INDEX ON @.bodies (id) WHERE uses = 0;

-- The keys of messages outside tasks. Each message adds a row, so there is only one small index.
CREATE TABLE @.resends (hash bigint NOT NULL, accepted bigint NOT NULL, resend bytea NOT NULL);
CREATE INDEX ON @.resends (hash);

-- The columns after task are derived from it.
CREATE TABLE @.tasks (
	id bytea PRIMARY KEY, task bytea NOT NULL, state bigint NOT NULL, final boolean NOT NULL, updated bigint NOT NULL,
	owner bytea NOT NULL, context bytea NOT NULL, spent_in bytea, owes boolean NOT NULL, asked_for_auth bytea);
CREATE INDEX ON @.tasks (owner, state, updated DESC, id);
CREATE INDEX ON @.tasks (context, state, updated DESC, id);
CREATE INDEX ON @.tasks (final, updated, id);
CREATE INDEX ON @.tasks (spent_in, updated, id) WHERE spent_in IS NOT NULL;
CREATE INDEX ON @.tasks (id) WHERE owes;
CREATE INDEX ON @.tasks (asked_for_auth, id) WHERE asked_for_auth IS NOT NULL;

-- A task's log. step is a hash of the task, the role and the key. first is 0 except in a pack, which
-- stands for the events from first to number, and has nothing else but its piece.
CREATE TABLE @.events (
	task bytea, number bigint, role bigint NOT NULL, state bigint NOT NULL, news boolean NOT NULL, step bytea NOT NULL,
	key bytea NOT NULL, digest bytea NOT NULL, body bigint NOT NULL, piece bytea NOT NULL, first bigint NOT NULL DEFAULT 0, PRIMARY KEY (task, number));
CREATE INDEX ON @.events (step);

CREATE TABLE @.remnants (
	hash bytea, agent bigint, owner bigint, ended bigint NOT NULL, room bytea NOT NULL, value bytea NOT NULL, PRIMARY KEY (hash, agent, owner));
CREATE INDEX ON @.remnants (ended);
CREATE INDEX ON @.remnants (agent) WHERE agent <> 0;
CREATE INDEX ON @.remnants (owner) WHERE agent <> 0;
