# Never on a pull request: that would run a stranger's code on these machines.
name: Hardware

on:
  workflow_dispatch:
    inputs:
      machine:
        type: choice
        options: [cuda, hip, wsl2-sm120]
      level:
        type: choice
        options: [full, quick, stress]

permissions:
  contents: read

jobs:
  conform:
    runs-on: >-
      ${{ fromJSON('{
        "cuda": ["self-hosted", "linux", "nvidia"],
        "hip": ["self-hosted", "linux", "amd"],
        "wsl2-sm120": ["self-hosted", "linux", "wsl2", "sm120"]
      }')[inputs.machine] }}
    timeout-minutes: 180
    env:
      MACHINE: ${{ inputs.machine }}
      LEVEL: ${{ inputs.level }}
    steps:
      - uses: actions/checkout@v4
      # After a crash of the machine, the same job goes on from the journal.
      - run: ci/conform "$MACHINE" --level "$LEVEL" --resume
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: reports-${{ inputs.machine }}
          path: build/reports
