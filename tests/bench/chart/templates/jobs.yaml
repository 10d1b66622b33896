{{- range .Values.jobs }}
{{- $hardware := index $.Values.hardware .hardware }}
{{- $model := index $.Values.model .model }}
{{- $stage := index $.Values.stage .stage }}
{{- $n := int .number }}
{{- $nodes := index $hardware 0 }}
{{- $gpus := index $hardware 2 }}
{{- $name := printf "%s-%s-%d" .model .data $n }}
{{- $team := printf "team-%d" (mod $n 10) }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  namespace: ml-{{ .stage }}
  labels:
    team: {{ $team }}
    stage: {{ .stage }}
    model: {{ .model }}
    kueue.x-k8s.io/queue-name: {{ $team }}
  annotations:
    kubernetes.io/description: Run {{ $n }} of the {{ .model }} model on {{ .data }}.
spec:
  completionMode: Indexed
  completions: {{ $nodes }}
  parallelism: {{ $nodes }}
  backoffLimit: {{ mul $nodes (index $stage 1) }}
  activeDeadlineSeconds: {{ mul 3600 (trimSuffix "h" (index $stage 0)) }}
  template:
    metadata:
      labels:
        team: {{ $team }}
        stage: {{ .stage }}
        model: {{ .model }}
    spec:
      restartPolicy: Never
      subdomain: {{ $name }}
      serviceAccountName: trainer
      nodeSelector:
        cloud.google.com/gke-accelerator: nvidia-{{ lower (index $hardware 1) }}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: train
          image: ghcr.io/acme/trainer:1.{{ mod $n 40 }}
          command:
            - bash
            - -c
            - >-
              torchrun --nnodes={{ $nodes }} --nproc-per-node={{ $gpus }}
              --node-rank=$JOB_COMPLETION_INDEX --master-addr={{ $name }}-0.{{ $name }} train.py
              --layers {{ index $model 0 }} --hidden {{ index $model 1 }}
              --heads {{ div (index $model 1) 64 }} --dropout 0.1 --bf16 --data $DATA_DIR
              --sequence-length {{ index $.Values.data .data }} --loader-workers 4
              --lr {{ add1 (mod $n 9) }}e-4 --batch-size {{ index (list 8 16 32 64) (mod $n 4) }}
              --epochs {{ add1 (mod $n 7) }} --warmup {{ add 100 $n }} --weight-decay 0.01
              --seed {{ $n }} --output /checkpoints/{{ $name }}
          env:
            - {name: NCCL_DEBUG, value: WARN}
            - {name: WANDB_PROJECT, value: {{ $team }}-{{ .stage }}}
            - {name: RUN_NAME, value: {{ quote $name }}}
            - {name: OMP_NUM_THREADS, value: "4"}
            - {name: DATA_DIR, value: /mnt/data}
          resources:
            requests: {cpu: {{ mul $gpus 4 }}, memory: {{ mul $gpus 16 }}Gi}
            limits: {nvidia.com/gpu: {{ $gpus }}, memory: {{ mul $gpus 16 }}Gi}
          volumeMounts:
            - {name: shm, mountPath: /dev/shm}
            - {name: data, mountPath: /mnt/data, subPath: {{ .data }}, readOnly: true}
      volumes:
        - name: shm
          emptyDir: {medium: Memory, sizeLimit: {{ mul $gpus 2 }}Gi}
        - name: data
          persistentVolumeClaim: {claimName: datasets}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: ml-{{ .stage }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    job-name: {{ $name }}
{{- end }}
