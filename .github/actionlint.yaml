self-hosted-runner:
  labels: [nvidia, amd, wsl2, sm120]
