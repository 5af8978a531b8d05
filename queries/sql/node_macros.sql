-- Rules for Kubernetes nodes that the API's steps and those of kube-state-metrics share.
create or replace macro own_taint() as 'gpuledger.io/excluded';
create or replace macro is_plan(judgement) as coalesce(judgement in ('scale_in', 'maintenance'), false);
-- An autoscaler takes a sick node away just as it does an idle one, so ask what came first.
create or replace macro is_sick_by(subject, judgement, started_at, until, moment) as
    until > moment and if(subject = 'down', started_at < moment, started_at <= moment and judgement = 'fatal');

-- A new node is not in service until it can take GPU work. It has an hour for that.
create or replace macro is_newborn(born_at, moment) as seconds_between(born_at, moment) < 600;
create or replace macro joined_by(born_at) as plus_seconds(born_at, 3600);
-- What a joining node shows counts only if it outlasts the joining.
create or replace macro may_come_of_joining(subject, judgement, settles) as
    subject = 'shortage' or judgement is distinct from 'fatal' or settles;

-- Links train and daemons start after a boot.
create or replace macro boot_seconds() as 900;
create or replace macro is_just_booted(booted_at, moment) as seconds_between(booted_at, moment) < boot_seconds();
create or replace macro has_settled(settles, seconds) as settles and seconds < 600;
-- A kubelet or a plugin that restarts offers no GPU for a moment, and a driver takes minutes to load.
create or replace macro shortage_grace_seconds(follows_boot, is_recut, is_partial) as
    case when follows_boot or is_recut then 900 when is_partial then 120 else 300 end;

-- An autoscaler empties a node before it ends the machine, and deletes the Node soon after. Only a
-- cloud that takes a spot machine back does not wait, and it gives two minutes at most.
create or replace macro outlasts_shutdown(down_seconds) as down_seconds > 3600;
create or replace macro outlasts_spot_notice(marked_at, down_at) as seconds_between(marked_at, down_at) > 300;

-- Kubernetes keeps no reason for a cordon. What the node showed then, or just after, is the best.
create or replace macro explains_drain(started_at, until, drained_from, drained_until) as
    started_at <= least(plus_seconds(drained_from, 60), drained_until) and until >= drained_from;
create or replace macro is_drain_planned(has_plan, has_planner, has_fault) as
    case when has_plan then true when has_planner or has_fault then false end;
create or replace macro unplanned_drain_reason(troubles, has_planner, down, other_holds, holds) as
    coalesce(nullif(concat_ws('; ', troubles, if(has_planner, down, null), other_holds), ''), holds);
