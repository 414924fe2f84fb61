//! Real histories in code, from packages that `.ci/install --long` installs.

use super::Repo;
use super::engine::tools;

pub struct Package {
    /// Copies it into the repository, and prints its migrations' paths, oldest first.
    copy: &'static str,
    pub command: &'static str,
}

pub const OAUTH_TOOLKIT: Package = Package {
    copy: r#"cp -r "$SITE/oauth2_provider" . && django_settings '"oauth2_provider"' && ls oauth2_provider/migrations/0*"#,
    command: "python -m django migrate --settings settings --skip-checks",
};

pub const WAGTAIL: Package = Package {
    copy: r#"tar -c -C "$SITE" --exclude locale --exclude static --exclude __pycache__ --exclude wagtail/test wagtail | tar -x
        django_settings '"taggit", "wagtail", *(f"wagtail.{app}" for app in "admin users images documents embeds search snippets contrib.forms contrib.redirects".split())'
        ls wagtail/migrations/0*"#,
    command: OAUTH_TOOLKIT.command,
};

pub const BACKSTAGE: Package = Package {
    copy: r#"cp -r "$TOOLS/backstage/migrations" . && ln -s "$TOOLS/node/node_modules" . && ls migrations/*"#,
    command: "node_modules/.bin/knex migrate:latest --client pg --connection $DATABASE_URL --migrations-directory migrations",
};

pub const MLFLOW: Package = Package {
    copy: r#"cp -r "$SITE/mlflow" . && alembic_order mlflow/store/db_migrations"#,
    command: r#"python -c 'import os, sqlalchemy, mlflow.store.db.utils as db
engine = sqlalchemy.create_engine(os.environ["DATABASE_URL"])
(db._upgrade_db if sqlalchemy.inspect(engine).has_table("alembic_version") else db._initialize_tables)(engine)'"#,
};

pub const PREFECT: Package = Package {
    copy: r#"tar -c -C "$SITE" --exclude 'ui*/assets' --exclude __pycache__ prefect | tar -x
        ls prefect/server/database/_migrations/versions/postgresql/2*"#,
    command: r#"PREFECT_API_DATABASE_CONNECTION_URL="postgresql+asyncpg:${DATABASE_URL#*:}" \
        python -c 'import anyio.to_thread, prefect.server.database.alembic_commands as it
anyio.run(anyio.to_thread.run_sync, it.alembic_upgrade)'"#,
};

pub const OPTUNA: Package = Package {
    copy: r#"cp -r "$SITE/optuna" . && alembic_order optuna/storages/_rdb/alembic | tail -1"#,
    command: r#"python -c 'import os, optuna; optuna.storages.RDBStorage(os.environ["DATABASE_URL"])'"#,
};

const HELPERS: &str = r#"set -e
    SITE=$(python -c 'import site; print(site.getsitepackages()[0])')
    django_settings() {
      echo "SECRET_KEY = 'k'; STATIC_URL = '/s/'; INSTALLED_APPS = ['django.contrib.contenttypes', 'django.contrib.auth', $1]" >settings.py
      echo "DATABASES = {'default': {'ENGINE': 'django.db.backends.postgresql', 'NAME': 'postgres'}}" >>settings.py
    }
    alembic_order() {
      python -c 'import os, sys, alembic.script as it
for script in it.ScriptDirectory(sys.argv[1]).walk_revisions(): print(os.path.relpath(script.path))' "$1" | tac
    }"#;

impl Package {
    /// A repository whose working tree adds the package's last ten migrations, and their paths.
    pub fn with_last_ten_as_new(&self) -> (Repo, Vec<String>) {
        let repo = Repo::empty()
            .on_embedded()
            .with(".gitignore", "__pycache__\nnode_modules\n.prefect\n");
        let repo = repo
            .first_on_path(&format!("{}/long-python/bin", tools().display()))
            .env("TOOLS", tools().display());
        let home = repo.path(".prefect");
        let repo = repo
            .env("PREFECT_HOME", home.display())
            .env("DO_NOT_TRACK", 1)
            .env("MLFLOW_DISABLE_TELEMETRY", true);
        let copied = repo
            .shell(&format!("{HELPERS}\n{}", self.copy))
            .output()
            .unwrap();
        assert!(copied.status.success(), "{copied:?}");
        let new: Vec<String> = String::from_utf8(copied.stdout)
            .unwrap()
            .lines()
            .rev()
            .take(10)
            .map(str::to_owned)
            .collect();
        let removal = format!("rm -q --cached {}", new.join(" "));
        for step in [
            "init -q -b main",
            "add -A",
            &removal,
            "commit -q -m base",
            "switch -q -c change",
        ] {
            repo.git(step);
        }
        (repo, new)
    }
}
