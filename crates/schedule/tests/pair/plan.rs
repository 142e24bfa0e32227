//! Turns a task into what a worker does next. Nothing else here knows of tasks and steps.

use std::collections::VecDeque;
use std::ops::Range;

use pgoutput::Timestamp;
use schedule::resolution::clock_to_pass;
use schedule::{Assignment, Event, Step, Task, Turn};

use crate::bug::Bug;
use crate::change::{Change, Finish, Remote};
use crate::check::Situation;
use crate::row::{ChangeId, Row, RowKey};
use crate::run::Run;

#[derive(Clone, Copy, Debug)]
pub enum Edit {
    Insert(Row),
    Upsert(Row),
    Update(Row),
    Delete(RowKey),
}

#[derive(Clone, Copy, Debug)]
pub struct Work {
    pub change: ChangeId,
    pub edit: Edit,
    /// The transaction that the worker takes it to be from.
    pub finish: Finish,
    pub is_folded: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Action {
    AwaitClock(Timestamp),
    Meet(Event),
    Apply(Work),
    Report(Work),
    LookUp(RowKey),
    Commit(Finish),
}

/// A change, by its index in the transaction that has this index in the assignment.
struct Planned {
    transaction: usize,
    change: usize,
    after: Turn,
    folded: usize,
}

pub fn actions(task: Task, assignment: &Assignment<Remote>, run: &mut Run) -> VecDeque<Action> {
    let remote = |index: usize| &assignment.transactions[index].payload;
    let planned = |members: Range<usize>| {
        let steps = assignment.steps.iter().map(|step| Planned {
            transaction: step.transaction as usize,
            change: step.change as usize,
            after: step.after,
            folded: step.folded as usize,
        });
        (members.clone(), steps.filter(|step| members.contains(&step.transaction)).collect())
    };
    let (members, plan): (_, Vec<_>) = match task {
        Task::Planned { count } => planned(0..count),
        Task::Ahead { index } => planned(index..index + 1),
        Task::ReadAhead => {
            let firsts = assignment.steps.iter().filter(|step| step.is_first);
            let old =
                |step: &Step| remote(step.transaction as usize).changes[step.change as usize].old;
            return firsts.filter_map(old).map(|row| Action::LookUp(row.key)).collect();
        }
        Task::InOrder { index } => {
            let step =
                |change| Planned { transaction: index, change, after: Turn::NONE, folded: 0 };
            (index..index + 1, (0..remote(index).changes.len()).map(step).collect())
        }
        Task::Part { .. } => unreachable!("nothing is set aside"),
        Task::Follow => unreachable!("no stream is followed under last_update_wins"),
    };
    let Run { settings, checkers, .. } = run;
    let last = remote(members.end - 1).finish;
    let latest = clock_to_pass(members.map(|index| remote(index).finish.time));
    checkers.saw_if(latest > last.time, Situation::LastIsNotLatest);
    let is_later_in_hand = matches!(task, Task::Ahead { index: 1.. });
    checkers.saw_if(is_later_in_hand, Situation::HandRanAhead);
    let is_in_order = plan.is_sorted_by_key(|step| (step.transaction, step.change));
    checkers.saw_if(!is_in_order, Situation::Deferred);

    let mut actions = VecDeque::from([Action::AwaitClock(match settings.bug {
        Some(Bug::IgnoresTheClock) => Timestamp(i64::MIN),
        Some(Bug::HandWaitsForTheClockOnce) if is_later_in_hand => Timestamp(i64::MIN),
        Some(Bug::StartsLevelWithTheClock) => Timestamp(latest.0 - 1),
        Some(Bug::WaitsForTheLastTime) => last.time,
        _ => latest,
    })]);
    for step in plan {
        let Remote { finish, changes } = remote(step.transaction);
        let change = changes[step.change];
        let finish = match settings.bug {
            Some(Bug::ComparesWithTheGroupsTime) => Finish { time: last.time, ..*finish },
            Some(Bug::FoldHasTheTimeOfTheFirst) => first_of_fold(assignment, change, step.folded),
            _ => *finish,
        };
        actions.push_back(Action::Meet(Event::Dependency(step.after)));
        if settings.needs_own_commits(change.table()) {
            actions.push_back(Action::Meet(Event::NeedsOwnCommit));
        }
        let work = |edit| Work { change: change.id, edit, finish, is_folded: step.folded > 0 };
        actions.extend(edits(change).into_iter().flatten().map(work).map(Action::Apply));
    }
    actions.extend([Action::Meet(Event::End), Action::Commit(last)]);
    actions
}

fn edits(change: Change) -> [Option<Edit>; 2] {
    match change.old {
        None => [change.new.map(Edit::Insert), None],
        Some(_) if change.updated_key().is_some() => [change.new.map(Edit::Update), None],
        Some(old) => [Some(Edit::Delete(old.key)), change.new.map(Edit::Upsert)],
    }
}

fn first_of_fold(assignment: &Assignment<Remote>, last: Change, folded: usize) -> Finish {
    let remotes = assignment.transactions.iter().map(|transaction| &transaction.payload);
    let all = remotes.flat_map(|remote| remote.changes.iter().map(|next| (next, remote.finish)));
    let earlier = all.rev().skip_while(|(change, _)| change.id != last.id);
    let mut fold = earlier.filter(|(change, _)| change.updated_key() == last.updated_key());
    fold.nth(folded).expect("what is folded away is in the group").1
}
