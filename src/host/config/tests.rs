use super::*;

fn with_file<T>(text: &str, read: fn(Option<&Path>) -> T) -> T {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    read(Some(file.path()))
}

#[test]
fn a_file_reads_as_people_save_it() {
    let text = "\u{feff}Policy = \"PACK\"\r\n# é\r\nmin-free = ' 2 gb '\r\nnvml_timeout = \"5 S\"\r\n\
                    runtime = \"CRUN\"\r\n[quota]\r\ndefault = 1.5\r\n[quota.users]\r\nAnn = \"Unlimited\"\r\n1001 = 4";
    let expected = Config {
        policy: Policy::Pack,
        min_free: Bytes::mib(2048),
        nvml_timeout: Duration::from_secs(5),
        runtime: Some("crun".into()),
        quota: Quotas {
            default: Some(1.5),
            users: [("Ann".into(), None), ("1001".into(), Some(4.0))].into(),
            ..Quotas::default()
        },
        ..Config::default()
    };
    let loaded = with_file(text, Config::load).unwrap();
    assert_eq!(
        Config {
            file: None,
            ..loaded
        },
        expected
    );
}

#[test]
fn a_flaw_is_named_with_its_line() {
    for (text, expected) in [
        (
            "\u{feff}\r\n\r\npolcy = 'pack'",
            "line 3: unknown key polcy: did you mean policy?",
        ),
        ("\nmin_free = 2", "line 2: min_free = \"2\" has no unit"),
        ("\npolicy = pack", "line 2: string values must be quoted"),
        (
            "state_dir = 'run'",
            "line 1: state_dir = \"run\" is not an absolute path",
        ),
        ("queue = 'fifo'", "unknown key queue: write queue.order"),
        ("[queue]\nkeep_whole = 1", "put keep_whole above [queue]"),
        ("policy = ['pack']", "line 1: policy is of type array"),
        ("min_free = '1G'\nmin-free = '2G'", "min_free is set twice"),
        (
            "[quota]\npolicy = 'pack'",
            "line 2: unknown key quota.policy: [quota] takes default",
        ),
        (
            "[quota]\ndefault = -1",
            "line 2: quota.default = \"-1\" is not a number of GPUs",
        ),
    ] {
        let message = with_file(text, Config::load).unwrap_err().to_string();
        assert!(message.contains(expected), "{message} lacks {expected}");
    }
}

#[test]
fn a_name_with_a_dot_needs_no_quotes_unless_toml_forbids_it() {
    let text = "[quota.users]\njohn.doe = 2\n[quota.groups]\nml.lab = 3\n'@ops' = 1";
    let people = with_file(text, Config::load).unwrap().people();
    assert_eq!(text::join(people, " "), "john.doe @ml.lab @ops");

    let clash = with_file("[quota.users]\njohn = 1\njohn.doe = 2", Config::load);
    assert!(clash.unwrap_err().to_string().contains("goes in quotes"));
}

#[test]
fn a_named_file_must_exist() {
    assert!(Config::load(Some(Path::new("/nonexistent/tfgpu.toml"))).is_err());
}

#[test]
fn sound_lines_survive_broken_ones() {
    let config = with_file(
        "policy = \"\"\"\n[[[\nruntime = 'crun'\nstate_dir = '/s'",
        Config::salvage,
    );
    assert_eq!(
        (config.runtime, config.state_dir),
        (Some("crun".into()), "/s".into())
    );
}

#[test]
fn root_has_a_quota_only_where_it_is_named() {
    let quotas = |text| with_file(text, Config::load).unwrap();
    assert_eq!(quotas("quota.default = 2").quota_of(0), None);
    assert_eq!(quotas("quota.default = 2").quota_of(1000), Some(2.0));
    assert_eq!(quotas("quota.users.root = 0.5").quota_of(0), Some(0.5));
}
