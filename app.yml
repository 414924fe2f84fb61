# The GitHub App's manifest. `sqlvouch setup` fills in the addresses and registers it.
name: sqlvouch
description: Reviews the SQL in pull requests by rehearsing it on a throwaway PostgreSQL.
url: https://sqlvouch.example.com
hook_attributes:
  url: https://sqlvouch.example.com/webhook
  active: true
public: false
default_permissions:
  actions: read
  checks: write
  contents: read
  issues: read
  merge_queues: read
  metadata: read
  pull_requests: write
default_events:
  - check_run
  - check_suite
  - issue_comment
  - merge_group
  - pull_request
  - push
  - workflow_run
