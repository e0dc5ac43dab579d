use std::collections::BTreeSet;

use cairn_core::graph::{HostSet, MAX_HOSTS, check_host_name, compress};

use crate::graph;

fn hosts(text: &str) -> HostSet {
    HostSet::parse(text, &Default::default()).unwrap_or_else(|problem| panic!("{text}: {problem}"))
}

fn names(set: &HostSet) -> BTreeSet<String> {
    set.names().collect()
}

#[test]
fn lists_expand_as_in_slurm() {
    for (list, expanded) in [
        ("cn[08-11,20]", "cn08 cn09 cn10 cn11 cn20"),
        ("cn[9-10], login cn9", "cn9 cn10 login"),
        ("cn[99-100],cn[098-099]", "cn99 cn098 cn099 cn100"),
        ("r[1-2]n[1,3]-ib", "r1n1-ib r1n3-ib r2n1-ib r2n3-ib"),
        ("10.0.0.[1-2]", "10.0.0.1 10.0.0.2"),
    ] {
        assert_eq!(hosts(list).names().collect::<Vec<_>>().join(" "), expanded);
    }
    assert_eq!(compress(["cn10", "cn9", "login", "cn12", "cn9"]), "cn[9-10,12],login");
}

#[test]
fn all_is_every_patrol_and_not_the_ranger() {
    let (all, ranger) = (hosts("all"), hosts("ranger"));
    assert!(all.contains("anything") && !all.has_ranger() && all.listed() == 0);
    assert!(ranger.has_ranger() && !ranger.contains("ranger"));
    assert_eq!(all.union(&ranger).union(&hosts("a1")).to_string(), "all,ranger,a1");
    assert_eq!(all.intersection(&hosts("ranger,a[1-2]")), hosts("a[1-2]"));
}

#[test]
fn a_wrong_list_names_the_cause() {
    for (list, cause) in [
        ("cn[1-4", "not closed"),
        ("cn1-4]", "has `]` in it"),
        ("cn[4-1]", "did you mean `1-4`"),
        ("cn[a-c]", "not a number"),
        ("cn[]", "not a number"),
        ("cn[[1]]", "not a number"),
        ("cn[1-99999999999999999999]", "at most 18 digits"),
        ("cn[0-999999999999999999]x[0-999999999999999999]", "more than 262144"),
        ("a[1-200000],b[1-200000]", "more than 262144"),
        ("nœud1", "has `œ` in it"),
        (" , ", "no host"),
    ] {
        let problem = HostSet::parse(list, &Default::default()).unwrap_err().to_string();
        assert!(problem.contains(cause), "{list}: {problem}");
    }
    assert_eq!(hosts(&format!("n[1-{MAX_HOSTS}]")).listed(), MAX_HOSTS);
    assert!(check_host_name(&"a".repeat(253)).is_ok() && check_host_name(&"a".repeat(254)).is_err());
    assert!(!check_host_name("a\x1b").unwrap_err().to_string().contains('\x1b'));
}

#[test]
fn a_slip_for_a_group_is_refused_and_a_similar_host_is_not() {
    let graph = graph("nodes = { compute = 'cn1', gpu = 'g1', logins = 'login', both = ['compute', 'gpu'] }");
    for (slip, meant) in
        [("compte", "compute"), ("Compute", "compute"), ("compute.", "compute"), ("gpus", "gpu"), ("rangr", "ranger")]
    {
        assert!(graph.hosts(slip).unwrap_err().to_string().contains(&format!("did you mean `{meant}`")), "{slip}");
    }
    for host in ["gpu1", "compute-a1", "login", "manager", "allen", "compute.lan"] {
        assert_eq!(graph.hosts(host).unwrap().to_string(), host);
    }
    assert_eq!(graph.hosts("both").unwrap(), hosts("g1,cn1"));
}

/// A list, and its names worked out the plain way.
fn random_list(rng: &mut fastrand::Rng) -> (String, BTreeSet<String>) {
    const TEXTS: [&str; 7] = ["", "", "n", "n0", "-", "1", "0000000000000001"];
    let (mut items, mut all) = (Vec::new(), BTreeSet::new());
    for _ in 0..rng.usize(1..4) {
        let mut item = ["h", "h1", "g"][rng.usize(..3)].to_owned();
        let mut names = vec![item.clone()];
        for _ in 0..rng.usize(..3) {
            let (mut ranges, mut numbers) = (Vec::new(), Vec::new());
            for _ in 0..rng.usize(1..3) {
                let (first, width) = ([0, 7, 95][rng.usize(..3)] + rng.u32(..4), rng.usize(1..4));
                let last = first + rng.u32(..7);
                ranges.push(format!("{first:0width$}-{last}"));
                numbers.extend((first..=last).map(|number| format!("{number:0width$}")));
            }
            let text = TEXTS[rng.usize(..TEXTS.len())];
            item += &format!("[{}]{text}", ranges.join(","));
            names = names.iter().flat_map(|name| numbers.iter().map(move |it| format!("{name}{it}{text}"))).collect();
        }
        items.push(item);
        all.extend(names);
    }
    (items.join(","), all)
}

#[test]
fn sets_agree_with_plain_sets_of_names() {
    for seed in 0..400 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let ((list, ours), (other, theirs)) = (random_list(rng), random_list(rng));
        let (a, b, case) = (hosts(&list), hosts(&other), format!("seed {seed}: {list} and {other}"));
        assert_eq!((names(&a), a.listed()), (ours.clone(), ours.len()), "{case}");
        assert!(a.names().enumerate().all(|(at, name)| a.position(&name) == Some(at)), "{case}");
        assert!(theirs.iter().all(|name| a.contains(name) == ours.contains(name)), "{case}");
        assert_eq!(hosts(&a.to_string()), a, "{case}");
        assert_eq!(compress(&ours), a.to_string(), "{case}");
        assert_eq!(names(&a.union(&b)), &ours | &theirs, "{case}");
        assert_eq!(names(&a.intersection(&b)), &ours & &theirs, "{case}");
        assert_eq!(names(&a.without(&b)), &ours - &theirs, "{case}");
    }
}
