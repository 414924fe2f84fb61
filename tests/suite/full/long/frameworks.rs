//! `capture` on the eight frameworks that CI leaves out.

use crate::full::frameworks::Framework;

const ALEMBIC: Framework = Framework {
    files: &[
        ("alembic.ini", "[alembic]\nscript_location = alembic\n"),
        (
            "alembic/env.py",
            r#"import os, sqlalchemy
from alembic import context
with sqlalchemy.create_engine(os.environ["DATABASE_URL"]).connect() as connection:
    context.configure(connection)
    with context.begin_transaction():
        context.run_migrations()
"#,
        ),
        (
            "alembic/versions/orders.py",
            r#"import sqlalchemy as sa
from alembic import op
revision = "f00d"
down_revision = None
def upgrade():
    op.create_table("orders", sa.Column("id", sa.Integer, primary_key=True), sa.Column("note", sa.Text))
"#,
        ),
    ],
    installed_in: "long-python",
    command: "alembic upgrade head",
    path: "alembic/versions/change.py",
    plain_index: r#"from alembic import op
revision = "beef"
down_revision = "f00d"
def upgrade():
    op.create_index("by_note", "orders", ["note"])
"#,
    concurrent_index: r#"from alembic import op
revision = "beef"
down_revision = "f00d"
def upgrade():
    with op.get_context().autocommit_block():
        op.create_index("by_note", "orders", ["note"], postgresql_concurrently=True)
"#,
    loop_over_rows: r#"import sqlalchemy as sa
from alembic import op
revision = "beef"
down_revision = "f00d"
def upgrade():
    for id, note in op.get_bind().execute(sa.text("SELECT id, note FROM orders")).all():
        op.get_bind().execute(sa.text("UPDATE orders SET note = :note WHERE id = :id"), {"id": id, "note": f"{note}!"})
"#,
    advice: "postgresql_concurrently",
};

const TYPEORM: Framework = Framework {
    files: &[
        (
            "source.js",
            "module.exports = new (require('typeorm').DataSource)({ type: 'postgres', url: process.env.DATABASE_URL, migrations: ['migrations/*.js'] });",
        ),
        (
            "migrations/1767225600000-Orders.js",
            "module.exports = class Orders1767225600000 {
               async up(queryRunner) { await queryRunner.query('CREATE TABLE orders (id serial PRIMARY KEY, note text)'); }
             };",
        ),
    ],
    installed_in: "long-node",
    command: "typeorm migration:run -d source.js --transaction each",
    path: "migrations/1767312000000-Change.js",
    plain_index: "module.exports = class Change1767312000000 {
          async up(queryRunner) { await queryRunner.createIndex('orders', new (require('typeorm').TableIndex)({ columnNames: ['note'] })); }
        };",
    concurrent_index: "module.exports = class Change1767312000000 {
          transaction = false;
          async up(queryRunner) { await queryRunner.query('CREATE INDEX CONCURRENTLY by_note ON orders (note)'); }
        };",
    loop_over_rows: "module.exports = class Change1767312000000 {
          async up(queryRunner) {
            for (const { id, note } of await queryRunner.query('SELECT * FROM orders'))
              await queryRunner.query('UPDATE orders SET note = $2 WHERE id = $1', [id, note + '!']);
          }
        };",
    advice: "queryRunner.query",
};

const SEQUELIZE: Framework = Framework {
    files: &[(
        "migrations/20260101000000-orders.js",
        "exports.up = (queryInterface, { INTEGER, TEXT }) =>
           queryInterface.createTable('orders', { id: { type: INTEGER, primaryKey: true, autoIncrement: true }, note: TEXT });",
    )],
    installed_in: "long-node",
    command: "sequelize-cli db:migrate --url $DATABASE_URL",
    path: "migrations/20260102000000-change.js",
    plain_index: "exports.up = queryInterface => queryInterface.addIndex('orders', ['note']);",
    concurrent_index: "exports.up = queryInterface => queryInterface.addIndex('orders', ['note'], { concurrently: true });",
    loop_over_rows: "exports.up = async queryInterface => {
          const orders = await queryInterface.select(null, 'orders');
          await Promise.all(orders.map(({ id, note }) => queryInterface.bulkUpdate('orders', { note: note + '!' }, { id })));
        };",
    advice: "concurrently: true",
};

const KYSELY: Framework = Framework {
    files: &[
        (
            "migrate.js",
            "const { Kysely, Migrator, FileMigrationProvider, PostgresDialect } = require('kysely');
             const [fs, path] = [require('fs'), require('path')];
             const db = new Kysely({ dialect: new PostgresDialect({ pool: new (require('pg').Pool)() }) });
             const provider = new FileMigrationProvider({ fs: fs.promises, path, migrationFolder: path.resolve('migrations') });
             const disableTransactions = fs.readFileSync('migrations/002_change.js', 'utf8').includes('CONCURRENTLY');
             new Migrator({ db, provider, disableTransactions }).migrateToLatest().then(({ error }) => {
               if (error) throw error;
               return db.destroy();
             });",
        ),
        (
            "migrations/001_orders.js",
            "exports.up = db => db.schema.createTable('orders').addColumn('id', 'serial', id => id.primaryKey()).addColumn('note', 'text').execute();",
        ),
    ],
    installed_in: "long-node",
    command: "node migrate.js",
    path: "migrations/002_change.js",
    plain_index: "/** @param {import('kysely').Kysely} db */
        exports.up = db => db.schema.createIndex('by_note').on('orders').column('note').execute();",
    concurrent_index: "exports.up = db => require('kysely').sql`CREATE INDEX CONCURRENTLY by_note ON orders (note)`.execute(db);",
    loop_over_rows: "exports.up = async db => {
          for (const { id, note } of await db.selectFrom('orders').selectAll().execute())
            await db.updateTable('orders').set({ note: note + '!' }).where('id', '=', id).execute();
        };",
    advice: "disableTransactions",
};

const MIKRO_ORM: Framework = Framework {
    files: &[
        (
            "migrate.js",
            "require('@mikro-orm/postgresql').MikroORM.init({
               clientUrl: process.env.DATABASE_URL,
               discovery: { warnWhenNoEntities: false },
               extensions: [require('@mikro-orm/migrations').Migrator],
               migrations: { allOrNothing: false, snapshot: false },
             }).then(async orm => { await orm.migrator.up(); await orm.close(); });",
        ),
        (
            "migrations/Migration20260101000000.js",
            "exports.Orders = class extends require('@mikro-orm/migrations').Migration {
               async up() { this.addSql('create table orders (id serial primary key, note text)'); }
             };",
        ),
    ],
    installed_in: "long-node",
    command: "node migrate.js",
    path: "migrations/Migration20260102000000.js",
    plain_index: "exports.Change = class extends require('@mikro-orm/migrations').Migration {
          async up() { this.addSql('create index by_note on orders (note)'); }
        };",
    concurrent_index: "exports.Change = class extends require('@mikro-orm/migrations').Migration {
          isTransactional() { return false; }
          async up() { this.addSql('create index concurrently by_note on orders (note)'); }
        };",
    loop_over_rows: "exports.Change = class extends require('@mikro-orm/migrations').Migration {
          async up() {
            for (const { id, note } of await this.execute('select * from orders'))
              await this.execute('update orders set note = ? where id = ?', [note + '!', id]);
          }
        };",
    advice: "isTransactional",
};

const NODE_PG_MIGRATE: Framework = Framework {
    files: &[(
        "migrations/1767225600000_orders.cjs",
        "exports.up = pgm => pgm.createTable('orders', { id: 'id', note: 'text' });",
    )],
    installed_in: "long-node",
    command: "node-pg-migrate up",
    path: "migrations/1767312000000_change.cjs",
    plain_index: "exports.up = pgm => pgm.createIndex('orders', 'note');",
    concurrent_index: "exports.up = pgm => { pgm.noTransaction(); pgm.createIndex('orders', 'note', { concurrently: true }); };",
    loop_over_rows: "exports.up = async pgm => {
          for (const { id, note } of await pgm.db.select('SELECT * FROM orders'))
            await pgm.db.query('UPDATE orders SET note = $2 WHERE id = $1', [id, note + '!']);
        };",
    advice: "pgm.noTransaction()",
};

const ACTIVE_RECORD: Framework = Framework {
    files: &[
        (
            "migrate.rb",
            "require 'logger'
             require 'active_record'
             ActiveRecord::Base.establish_connection
             ActiveRecord::Tasks::DatabaseTasks.migrate",
        ),
        (
            "db/migrate/20260101000000_create_orders.rb",
            "class CreateOrders < ActiveRecord::Migration[6.1]
               def change = create_table(:orders) { |table| table.text :note }
             end",
        ),
    ],
    installed_in: ".",
    command: "ruby migrate.rb",
    path: "db/migrate/20260102000000_change.rb",
    plain_index: "class Change < ActiveRecord::Migration[6.1]
          def change = add_index(:orders, :note)
        end",
    concurrent_index: "class Change < ActiveRecord::Migration[6.1]
          disable_ddl_transaction!
          def change = add_index(:orders, :note, algorithm: :concurrently)
        end",
    loop_over_rows: "class Order < ActiveRecord::Base; end
        class Change < ActiveRecord::Migration[6.1]
          def up = Order.find_each { |order| order.update!(note: order.note + '!') }
        end",
    advice: "disable_ddl_transaction!",
};

const LARAVEL: Framework = Framework {
    files: &[
        (
            "migrate.php",
            r"<?php
              foreach (['Database', 'Events', 'Filesystem'] as $part) require 'Illuminate/' . $part . '/autoload.php';
              $capsule = new Illuminate\Database\Capsule\Manager;
              $capsule->addConnection(['url' => getenv('DB_URL'), 'charset' => 'utf8', 'schema' => 'public']);
              $capsule->setAsGlobal();
              $manager = $capsule->getDatabaseManager();
              $repository = new Illuminate\Database\Migrations\DatabaseMigrationRepository($manager, 'migrations');
              if (!$repository->repositoryExists()) $repository->createRepository();
              (new Illuminate\Database\Migrations\Migrator($repository, $manager, new Illuminate\Filesystem\Filesystem))->run(['database/migrations']);",
        ),
        (
            "database/migrations/2026_01_01_000000_create_orders.php",
            r"<?php use Illuminate\Database\Capsule\Manager as DB;
              return new class extends Illuminate\Database\Migrations\Migration {
                function up() { DB::schema()->create('orders', function ($table) { $table->id(); $table->text('note'); }); }
              };",
        ),
    ],
    installed_in: ".",
    command: "php migrate.php",
    path: "database/migrations/2026_01_02_000000_change.php",
    plain_index: r"<?php use Illuminate\Database\Capsule\Manager as DB;
        return new class extends Illuminate\Database\Migrations\Migration {
          function up() { DB::schema()->table('orders', fn ($table) => $table->index('note')); }
        };",
    concurrent_index: r"<?php use Illuminate\Database\Capsule\Manager as DB;
        return new class extends Illuminate\Database\Migrations\Migration {
          public $withinTransaction = false;
          function up() { DB::statement('CREATE INDEX CONCURRENTLY by_note ON orders (note)'); }
        };",
    loop_over_rows: r"<?php use Illuminate\Database\Capsule\Manager as DB;
        return new class extends Illuminate\Database\Migrations\Migration {
          function up() {
            foreach (DB::table('orders')->get() as $order) DB::table('orders')->where('id', $order->id)->update(['note' => $order->note . '!']);
          }
        };",
    advice: "$withinTransaction",
};

#[test]
fn alembic() {
    ALEMBIC.is_reviewed_by_what_it_sends();
}

#[test]
fn typeorm() {
    TYPEORM.is_reviewed_by_what_it_sends();
}

#[test]
fn sequelize() {
    SEQUELIZE.is_reviewed_by_what_it_sends();
}

#[test]
fn kysely() {
    KYSELY.is_reviewed_by_what_it_sends();
}

#[test]
fn mikro_orm() {
    MIKRO_ORM.is_reviewed_by_what_it_sends();
}

#[test]
fn node_pg_migrate() {
    NODE_PG_MIGRATE.is_reviewed_by_what_it_sends();
}

#[test]
fn active_record() {
    ACTIVE_RECORD.is_reviewed_by_what_it_sends();
}

#[test]
fn laravel() {
    LARAVEL.is_reviewed_by_what_it_sends();
}
